"""Raising for an index that is out of range, before a device sees it.

On CUDA such an index is a device assert, after which every call in the process fails. Probing a
model gives it inputs that it may refuse in just this way, such as too few points.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


class CheckedIndices(TorchDispatchMode):
    """Within the block, and on this thread only. Each check waits for the device."""

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        for index, lowest, size in _iterate_indices(function, args):
            if ((index < lowest) | (index >= size)).any():
                raise IndexError(f"An index is out of range for an axis of size {size}.")
        return function(*args, **(kwargs or {}))


def _iterate_indices(function: Any, args: Any) -> Iterator[tuple[Tensor, int, int]]:
    """Each index tensor of a call, the lowest value that it may hold, and the size of its axis."""
    names = [argument.name for argument in function._schema.arguments]
    if names[:3] == ["self", "dim", "index"] and isinstance(args[2], Tensor) and args[0].dim():
        size = args[0].shape[args[1]]  # gather, scatter, index_select and similar
        yield args[2], -size if function.__name__.startswith("index_fill") else 0, size
    elif names[:2] == ["weight", "indices"]:  # embedding
        yield args[1], 0, len(args[0])
    elif names[:2] == ["self", "indices"] and isinstance(args[1], list | tuple):  # x[index]
        axis = 0
        for index in args[1]:
            is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
            if index is not None and not is_mask:
                yield index, -args[0].shape[axis], args[0].shape[axis]
            axis += index.dim() if is_mask else 1
