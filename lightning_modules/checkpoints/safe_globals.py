"""An allowlist of the data types that training scripts pickle beside their weights."""

import pickle
from argparse import Namespace
from collections import OrderedDict
from contextlib import AbstractContextManager
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import torch

_SAFE_TYPECODES = "?bhilqBHILQefdFDSU"
_ATTRIBUTE_DICTS = (
    "pytorch_lightning.utilities.parsing.AttributeDict",
    "lightning.pytorch.utilities.parsing.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
    "lightning.fabric.utilities.data.AttributeDict",
)


class SafeArray(np.ndarray):
    """Replaces `np.ndarray`, whose constructor could interpret a file's bytes as pointers."""

    def __new__(cls, *_: object) -> Self:
        return super().__new__(cls, 0)

    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, fortran_order, data = state
        super().__setstate__((version, shape, _rebuild_dtype(dtype), fortran_order, data))


def allow_safe_globals() -> AbstractContextManager[Any]:
    """Let `torch.load(weights_only=True)` read namespaces, paths and arrays within the block."""
    by_name: dict[str, Any] = {
        "argparse.Namespace": Namespace,
        "types.SimpleNamespace": SimpleNamespace,
        "builtins.bytes": bytes,  # the data of an empty array
        "numpy.ndarray": SafeArray,
        "numpy.dtype": np.dtype,
        **dict.fromkeys(_ATTRIBUTE_DICTS, OrderedDict),
    }
    for code in _SAFE_TYPECODES:
        dtype_class = type(np.dtype(code))
        by_name[f"{dtype_class.__module__}.{dtype_class.__name__}"] = dtype_class
    for module in "numpy.core.multiarray", "numpy._core.multiarray":  # NumPy 1 and 2
        by_name |= {f"{module}._reconstruct": SafeArray, f"{module}.scalar": _rebuild_scalar}
    for module in "pathlib", "pathlib._local":  # Python 3.13 writes the second
        by_name |= {
            f"{module}.PosixPath": Path,
            f"{module}.PurePosixPath": PurePosixPath,
            f"{module}.WindowsPath": PureWindowsPath,
            f"{module}.PureWindowsPath": PureWindowsPath,
        }
    return torch.serialization.safe_globals([(value, name) for name, value in by_name.items()])


def _rebuild_scalar(dtype: np.dtype, data: bytes) -> Any:
    return np.ndarray((), _rebuild_dtype(dtype), data).item()


def _rebuild_dtype(dtype: np.dtype) -> np.dtype:
    """Construct `dtype` again from its name, because a pickle can set its flags."""
    if dtype.char not in _SAFE_TYPECODES:
        raise pickle.UnpicklingError(f"Expected numbers or text, but got {type(dtype)}")
    return np.dtype(dtype.str)
