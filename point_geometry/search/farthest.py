"""Farthest-point sampling."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from point_geometry.search.kernels import sample_farthest
from pointlens.utils.compute import SampleFunction, to_array, use_gpu_kernel
from pointlens.utils.threads import parallel_map

Sampler = Callable[[Tensor, int, Tensor], Tensor]
MAX_TRITON_POINTS = 2**14
"""The largest cloud that fits in registers."""


def sample_farthest_points(points: Tensor, count: int, start: Tensor | None = None) -> Tensor:
    """Select points one by one, each as far as possible from those already selected.

    Args:
        points: `(B, N, 3)`.
        count: How many to select. Indices beyond the first N are 0.
        start: The `(B,)` indices of the first points. Defaults to 0.

    Returns:
        `(B, count)` indices into `points`.
    """
    points = points.detach().float()
    if start is None:
        start = torch.zeros(len(points), dtype=torch.long, device=points.device)
    samplers = [_sample_triton] * (points.shape[1] <= MAX_TRITON_POINTS) + [_sample_torch_cluster]
    verified = (sampler for sampler in samplers if use_gpu_kernel(_check_sampler, points, sampler))
    indices = next(verified, _sample_on_host)(points, min(count, points.shape[1]), start)
    return torch.nn.functional.pad(indices, (0, count - indices.shape[1]))


def find_outermost_point(points: Tensor) -> Tensor:
    """Return the `(B,)` index farthest from the mean, which is independent of the point order."""
    return (points - points.mean(1, keepdim=True)).square().sum(2).argmax(1)


def _sample_on_host(points: Tensor, count: int, start: Tensor) -> Tensor:
    """Even with transfers, this is faster than launching several operations per point."""
    result = np.empty((len(points), count), np.int64)
    clouds = zip(to_array(points.cpu()), start.tolist(), result, strict=True)
    parallel_map(lambda cloud: sample_farthest(*cloud), clouds)
    return torch.from_numpy(result).to(points.device)


def _sample_triton(points: Tensor, count: int, start: Tensor) -> Tensor:
    from point_geometry.search import triton_kernels

    return triton_kernels.sample_farthest_points(points, count, start)


def _sample_torch_cluster(points: Tensor, count: int, start: Tensor) -> Tensor:
    from torch_cluster import fps

    batch, size, _ = points.shape
    clouds = torch.arange(batch, device=points.device).unsqueeze(1)
    # It begins at each cloud's first point, and rounds `ratio * size` up.
    order = (torch.arange(size, device=points.device) + start.unsqueeze(1)) % size
    flat, cloud_index = points[clouds, order].flatten(0, 1), clouds.expand(-1, size).flatten()
    result = fps(flat, cloud_index, ratio=(count - 0.5) / size, random_start=False)
    return order.flatten()[result].view(batch, count)


def _check_sampler(sample: SampleFunction, sampler: Sampler) -> None:
    """Distances on an integer grid are exact, so every sampler must select the same points."""
    points = (300 * sample(2, 700, 3)).round()
    start = 699 * torch.arange(2, device=points.device)
    torch.testing.assert_close(sampler(points, 16, start), _sample_on_host(points, 16, start))
