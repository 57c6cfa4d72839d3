"""Compile CPU kernels with numba, and cache them on disk where possible."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.runtime import rtsys


class _OptionalCache(FunctionCache):
    def _index_key(self, sig: Any, codegen: Any) -> Any:
        """Add the files of imported kernels, whose changes numba's own key does not detect."""
        values = list(self._py_func.__globals__.values())
        modules = {v.__module__ for v in values if isinstance(v, Dispatcher | _Intrinsic)}
        sources = (Path(str(sys.modules[name].__file__)).read_bytes() for name in sorted(modules))
        return super()._index_key(sig, codegen), hashlib.sha256(b"".join(sources)).hexdigest()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load machine code without importing all of the compiler, which takes 0.3 s."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk only costs a recompilation
            super().save_overload(sig, data)


def compile_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Like `njit(cache=True)`, which fails at import if no directory is writable."""
    compiled: Any = njit(nogil=True, fastmath=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):
        compiled._cache = _OptionalCache(function)
    return compiled


def compile_nonallocating_kernel(function: Callable[..., Any]) -> Any:
    """Compile a kernel that allocates nothing, without reference counting for its arrays."""
    return compile_kernel(function, _nrt=False)
