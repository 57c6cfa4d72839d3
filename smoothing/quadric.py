"""Mean-curvature flow, with the curvature of a fitted quadric."""

from dataclasses import dataclass

import torch
from torch import Tensor

from smoothing.flow import Flow
from smoothing.two_ring import average_two_ring

RIDGE = 1e-4
FIRST, SECOND = torch.triu_indices(4, 4).tolist()
"""The ten products of two among x, y, z and 1."""
HEIGHT, U, V, ONE = range(4)
TERMS = (U, U), (V, V), (U, V), (U, ONE), (V, ONE), (ONE, ONE), (HEIGHT, ONE)


@dataclass(frozen=True)
class QuadricFlow(Flow):
    """Fits a quadratic height field over each two-ring's plane, and moves along its normal."""

    def apply_half_step(self, points: Tensor, k: int, rate: float) -> Tensor:
        # Sums are taken in the cloud's frame and then moved to each point's, which needs float64.
        extended = torch.nn.functional.pad(points.double(), (0, 1), value=1)
        products = extended[..., FIRST] * extended[..., SECOND]
        outer = (products.unsqueeze(3) * products.unsqueeze(2)).flatten(2)
        moments = average_two_ring(points, k, outer).unflatten(2, (10, 10))
        frame, size, normal = _compute_local_frames(extended[..., :3], moments[..., -1])
        terms = torch.stack(
            [_multiply_forms(frame[..., a, :], frame[..., b, :]) for a, b in TERMS], 2
        )
        local = terms @ moments @ terms.mT
        ridge = RIDGE * torch.eye(6, device=points.device)
        fit = torch.linalg.solve(local[..., :6, :6] + ridge, local[..., :6, 6])
        # Curvature times half the squared size is a sphere's mean height; noise must not exceed it.
        height = fit[..., :2].mean(2, keepdim=True).clamp(-0.5, 0.5)
        return points + (rate * height * size * normal).to(points.dtype)


def _compute_local_frames(points: Tensor, mean_products: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each point's map from (x, y, z, 1) to (height, u, v, 1), its scale and its normal."""
    second = mean_products.new_empty(*points.shape[:2], 4, 4)
    second[..., FIRST, SECOND] = second[..., SECOND, FIRST] = mean_products
    mean = second[..., :3, 3]
    variances, axes = torch.linalg.eigh(second[..., :3, :3] - mean.unsqueeze(3) * mean.unsqueeze(2))
    size = (variances + (mean - points).square()).sum(2, keepdim=True).clamp(min=1e-12).sqrt()
    frame = torch.zeros_like(second)
    frame[..., :3, :3] = axes.mT / size.unsqueeze(3)
    frame[..., :3, 3:] = -frame[..., :3, :3] @ points.unsqueeze(3)
    frame[..., 3, 3] = 1
    return frame, size, axes[..., 0]


def _multiply_forms(a: Tensor, b: Tensor) -> Tensor:
    """Return the product of two linear forms, as weights on the ten monomials."""
    both = a.unsqueeze(3) * b.unsqueeze(2)
    return (both + both.mT.triu(1))[..., FIRST, SECOND]
