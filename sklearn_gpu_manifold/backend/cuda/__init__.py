"""NVIDIA GPUs, through numba-cuda and CuPy."""
