"""PointConv's kernel density estimate, with no N×N matrix stored in either pass."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from lightning_modules.ops.density_kernels import sum_gaussians, sum_gaussians_backward
from point_geometry.search.neighbours import MAX_DEVICE_DISTANCES
from pointlens.utils.compute import matmul_float32, to_array, use_kernels
from pointlens.utils.threads import parallel_map


def estimate_density(points: Tensor, bandwidth: float) -> Tensor:
    """Return each point's `(B, N)` sum of Gaussian kernels over its `(B, N, 3)` cloud."""
    with torch.autocast(points.device.type, enabled=False):
        return _Density.apply(points / bandwidth)


def _iterate_kernel_blocks(points: Tensor) -> Iterator[Tensor]:
    """Yield exp(-distance² / 2) in blocks of rows."""
    half = -0.5 * points.square().sum(2, keepdim=True)
    left = torch.cat([points, half, torch.ones_like(half)], 2)
    right = torch.cat([points, torch.ones_like(half), half], 2)
    for rows in left.split(max(MAX_DEVICE_DISTANCES // half.numel(), 1), 1):
        yield matmul_float32(rows, right.mT).clamp_(min=-30).exp_()  # avoids denormals


class _Density(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, points: Tensor) -> Tensor:
        ctx.save_for_backward(points)
        if not use_kernels(points):
            return torch.cat([kernel.sum(2) for kernel in _iterate_kernel_blocks(points)], 1)
        result = torch.empty(points.shape[:2])
        clouds = zip(to_array(points), result.numpy(), strict=True)
        parallel_map(lambda cloud: sum_gaussians(*cloud), clouds)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (points,) = ctx.saved_tensors
        if use_kernels(points):
            result = torch.empty(points.shape)
            clouds = zip(to_array(points), to_array(gradient), result.numpy(), strict=True)
            parallel_map(lambda cloud: sum_gaussians_backward(*cloud), clouds)
            return result
        gradient = gradient.unsqueeze(2)
        homogeneous = torch.cat([points, torch.ones_like(gradient)], 2)
        terms = torch.cat([homogeneous, gradient * homogeneous], 2)
        sums = torch.cat(
            [matmul_float32(kernel, terms) for kernel in _iterate_kernel_blocks(points)], 1
        )
        weighted = gradient * sums[..., :4] + sums[..., 4:]
        return weighted[..., :3] - weighted[..., 3:] * points
