"""Process-wide memory settings, which only the commands apply."""

import atexit
import ctypes
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_MAX = -1, -2, -4


def reuse_freed_memory() -> None:
    """Keep freed memory for the next tensor, on glibc.

    By default each large tensor goes back to the system, and faulting its pages in again can take
    as long as the arithmetic on them.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in {M_MMAP_MAX: 0, M_TOP_PAD: 2**26, M_TRIM_THRESHOLD: 2**31 - 1}.items():
            ctypes.CDLL(None).mallopt(option, value)


@contextmanager
def freeze_imports() -> Iterator[None]:
    """Exclude the objects that the block creates from garbage collection, saving about 1 s."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        # Skipping the last collection speeds up the exit, but Triton would report it as a leak.
        atexit.register(lambda: gc.unfreeze() if "triton" in sys.modules else gc.freeze())
