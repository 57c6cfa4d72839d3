"""Tensors of points: conversion from arrays, and masks."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from point_geometry.cloud import Cloud
from pointlens.utils.compute import use_kernels
from pointlens.utils.errors import require


def to_batch(points: np.ndarray | Tensor) -> Tensor:
    """Convert `(N, 3)` or `(B, N, 3)` points to a detached `(B, N, 3)` float tensor."""
    batch = points.detach() if isinstance(points, Tensor) else torch.from_numpy(np.array(points))
    require(
        batch.dim() in (2, 3) and batch.shape[-1] == 3 and batch.numel(),
        f"Points must have the shape (N, 3) or (B, N, 3), not {tuple(batch.shape)}.",
    )
    batch = batch.reshape(-1, *batch.shape[-2:])
    return batch if batch.dtype == torch.float32 else batch.double()


def stack_clouds(clouds: Sequence[Cloud[np.ndarray]], device: torch.device) -> Cloud[Tensor]:
    """Stack clouds with equal point counts into a batch of tensors on `device`."""
    return Cloud.combine(clouds, np.stack).map(lambda values: torch.from_numpy(values).to(device))


def select_largest(priorities: Tensor, sizes: Tensor) -> Tensor:
    """Return `(..., N)` masks of the `(...)` `sizes` largest `priorities`. Ties go by index."""
    keys = -priorities.float().nan_to_num()
    sizes = sizes.long().expand(keys.shape[:-1]).unsqueeze(-1)
    # NumPy's vectorized sort is several times as fast as PyTorch's on a CPU.
    ordered = torch.from_numpy(np.sort(keys)) if use_kernels(keys) else keys.sort().values
    limit = ordered.gather(-1, (sizes - 1).clamp(min=0))
    is_larger, is_tied = keys < limit, keys == limit
    tie_count = sizes - is_larger.count_nonzero(-1).unsqueeze(-1)
    return is_larger | (is_tied & (is_tied.cumsum(-1, dtype=torch.int32) <= tie_count.int()))
