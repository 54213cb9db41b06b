"""Intel GPUs and OpenCL CPUs, through numba-dpex, dpctl and dpnp."""
