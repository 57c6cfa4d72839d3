"""The curvature flow of Ziwen et al., which turns solids into spheres and sheets into disks."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from point_geometry.search.neighbours import find_knn
from pointlens.utils.compute import SampleFunction, to_array, use_gpu_kernel, use_kernels
from smoothing import curvature_kernels
from smoothing.flow import FLOW_POINTS, Flow
from smoothing.two_ring import average_two_ring


@dataclass(frozen=True)
class CurvatureFlow(Flow):
    """Moves each point relative to the plane, and the line in it, that fit its two-ring.

    The sum of both moves is perpendicular to the line, the neighbourhood's principal axis.
    Repeatedly squaring the covariance gives the projection on that axis without an eigensolver.
    """

    def apply_half_step(self, points: Tensor, k: int, rate: float) -> Tensor:
        if points.shape[1] <= FLOW_POINTS and use_gpu_kernel(_check_triton, points):
            return _apply_half_step_triton(points, k, rate)
        if not use_kernels(points):
            return points + rate * _compute_axis_offsets(points, k)
        moved = np.empty(points.shape, np.float32)
        for cloud, out in zip(to_array(points), moved, strict=True):
            curvature_kernels.apply_half_step(cloud, k, np.float32(rate), out)
        return torch.from_numpy(moved)


def _compute_axis_offsets(points: Tensor, k: int) -> Tensor:
    products = (points.unsqueeze(3) * points.unsqueeze(2)).flatten(2)
    means = average_two_ring(points, k, torch.cat([points, products], 2))
    mean = means[..., :3]
    axis = means[..., 3:].unflatten(2, (3, 3)) - mean.unsqueeze(3) * mean.unsqueeze(2)
    for _ in range(curvature_kernels.SQUARING_COUNT):
        trace = axis.diagonal(dim1=2, dim2=3).sum(2)
        axis = axis / trace.clamp(min=1e-9)[..., None, None]
        axis = (axis.unsqueeze(4) * axis.unsqueeze(2)).sum(3)
    offset = mean - points
    return offset - (axis * offset.unsqueeze(2)).sum(3)


def _apply_half_step_triton(points: Tensor, k: int, rate: float) -> Tensor:
    from smoothing import triton_kernels

    rings = find_knn(points, points, k + 1)
    return triton_kernels.apply_half_step(points, rings, rate, curvature_kernels.SQUARING_COUNT)


def _check_triton(sample: SampleFunction) -> None:
    points = sample(2, 101, 3)
    expected = points + 0.7 * _compute_axis_offsets(points.double(), 8)
    result = _apply_half_step_triton(points, 8, 0.7)
    torch.testing.assert_close(result.double(), expected, rtol=0, atol=1e-3)
