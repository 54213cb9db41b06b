"""What a call holds on the host, by Python's and NumPy's own count."""

import tracemalloc


def host_peak(call):
    """The most bytes that `call` holds at once."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
