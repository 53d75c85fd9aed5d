"""Settings for a process that runs one job and exits. A library must not impose them."""

import atexit
import ctypes
import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def tune(threads: int | None, is_frugal: bool = False) -> None:
    """Call this before Polars and NumPy load."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if threads:
        os.environ.setdefault("POLARS_MAX_THREADS", str(min(threads, os.cpu_count() or 1)))
    gc.set_threshold(200_000)  # imports make many objects and no garbage
    atexit.register(gc.freeze)  # skips the collection at exit
    # Both allocators hand large blocks straight back to the system, and faulting the pages in
    # again is slow. Under a low limit there is no room to keep them.
    if is_frugal:
        os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:100,muzzy_decay_ms:0")
    os.environ.setdefault("_RJEM_MALLOC_CONF", "oversize_threshold:0,dirty_decay_ms:1500")
    if sys.platform == "linux":
        mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
        if mallopt:
            mallopt(_M_MMAP_THRESHOLD, 1 << 20 if is_frugal else 32 << 20)
            mallopt(_M_TRIM_THRESHOLD, 4 << 20 if is_frugal else 128 << 20)
            mallopt(_M_TOP_PAD, 1 << 20 if is_frugal else 64 << 20)
