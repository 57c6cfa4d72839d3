"""Further arguments of `forward`: constants, one row a sample, or one row a point.

An argument that varies becomes a channel of each cloud, so that sampling, removing and storing
points carry it along. The channel's name records how to rebuild the argument.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from point_geometry.batch import PointBatch
from point_geometry.cloud import ARGUMENT_PREFIX


def split_argument(
    name: str, value: Any, sizes: Sequence[int]
) -> tuple[str, list[np.ndarray]] | None:
    """Return the channel's name and its rows for inputs of these `sizes`, or None for a constant.

    A row is `(N, ...)`, or `(1, ...)` for an argument with one value a sample.
    """
    if not isinstance(value, Tensor) or not value.dim():
        return None
    array = value.detach().cpu().numpy()
    if len(array) == sum(sizes) > len(sizes):
        return f"{ARGUMENT_PREFIX}packed:{name}", np.split(array, np.cumsum(sizes)[:-1])
    if len(array) not in (1, len(sizes)):
        return None
    rows = np.broadcast_to(array, (len(sizes), *array.shape[1:]))
    if {*sizes} == {*array.shape[1:2]}:
        return f"{ARGUMENT_PREFIX}dense:{name}", list(rows)
    if {*sizes} == {*array.shape[2:3]}:
        return f"{ARGUMENT_PREFIX}transposed:{name}", list(rows.swapaxes(1, 2))
    return (f"{ARGUMENT_PREFIX}sample:{name}", list(rows[:, None])) if len(array) > 1 else None


def collate_arguments(arguments: Mapping[str, Any], batch: PointBatch) -> dict[str, Any]:
    """Return the keyword arguments for `batch`. A constant with a batch axis of 1 is repeated."""
    keywords = dict(arguments)
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            value = value.to(batch.positions.device)
            is_row = value.shape[:1] == (1,)
            keywords[name] = value.repeat_interleave(len(batch), 0) if is_row else value
    for channel, values in batch.channels.items():
        if channel.startswith(ARGUMENT_PREFIX):
            _, layout, name = channel.split(":")
            if layout == "sample":
                values = values[batch.offsets - 1]
            elif layout != "packed":
                values = batch.to_dense(values).transpose(1, 2 if layout == "transposed" else 1)
            keywords[name] = values.clone()
    return keywords
