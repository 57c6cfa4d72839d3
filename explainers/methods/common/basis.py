"""Basis functions that are smooth in position, in geometric descriptors and in channels.

Symmetric parts have equal descriptors, so fields remove them together and expose redundancy.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from explainers.methods.common.anchors import select_anchor_indices
from point_geometry.search.neighbours import gather_points

SPATIAL_SCALES = ((0.15, 256, 0.15), (0.3, 96, 0.3), (0.6, 32, 0.35), (1.0, 16, 0.1))
"""For each scale: its length in radii, its number of centres, and its relative variance."""
DESCRIPTOR_LENGTH, DESCRIPTOR_CENTRES, DESCRIPTOR_VARIANCE = 3.6, 128, 1.0
TREND_VARIANCE, CHANNEL_VARIANCE = 0.55, 0.5
CENTRE_COUNT = 256
DENSITY_LENGTH, PATCH_LENGTHS = 0.05, (0.12, 0.3)
DIRECTION_COUNT, HULL_DEPTH = 96, 0.1


def build_basis(points: Tensor, channels: Sequence[Tensor] = ()) -> Tensor:
    """Return `(B, N, D)` zero-mean functions, whose sum with normal weights has variance 1.

    Args:
        points: `(B, N, 3)`, centred in the unit ball, with the up axis first.
        channels: `(B, N, C)` for each further input of the model.
    """
    centres = select_anchor_indices(points, CENTRE_COUNT)
    descriptors = _standardize_columns(_compute_descriptors(points))
    trends = torch.cat([descriptors, descriptors.tanh(), 0.7 * descriptors.abs()], 2)
    similarities = build_rbf(descriptors, centres[:, :DESCRIPTOR_CENTRES], DESCRIPTOR_LENGTH)
    groups = [(similarities, DESCRIPTOR_VARIANCE), (trends, TREND_VARIANCE)]
    for length, count, variance in SPATIAL_SCALES:
        groups.append((build_rbf(points, centres[:, :count], length), variance))
    for values in map(_standardize_columns, channels):
        groups.append((build_rbf(values, centres, values.shape[2] ** 0.5), CHANNEL_VARIANCE))
    return _normalize(torch.cat([_normalize(group) * weight**0.5 for group, weight in groups], 2))


def build_rbf(values: Tensor, centres: Tensor, length: float) -> Tensor:
    """Return `(B, N, K)` unit-norm Gaussians of `(B, N, C)` `values` at `(B, K)` indices."""
    squared = torch.cdist(values, gather_points(values, centres)).square_()
    rbf = _apply_gaussian(2 * (squared - squared.amin(2, keepdim=True)), length)
    return rbf / rbf.norm(dim=2, keepdim=True)


def _compute_descriptors(points: Tensor) -> Tensor:
    """Return `(B, N, 17)` descriptors that are invariant to mirroring."""
    squared = torch.cdist(points, points).square_()
    # Weight each point by its surface area, which makes the descriptors independent of density.
    area = 1 / _apply_gaussian(squared, DENSITY_LENGTH).sum(2).unsqueeze(1)
    area = area / area.sum(2, keepdim=True)
    centred = points - area @ points
    height, radius = centred[..., 0], centred.norm(dim=2)
    covariance = (centred.mT * area) @ centred
    variances = covariance.diagonal(dim1=1, dim2=2)
    variances += 0.02 * variances.sum(1, keepdim=True) + 1e-12
    factor = torch.linalg.cholesky_ex(covariance).L
    extents = centred @ _build_directions(points.device)
    descriptors = [
        height,
        height,  # twice: up is the one direction that all upright shapes share
        radius,
        *centred[..., 1:].abs().unbind(2),
        centred[..., 1:].norm(dim=2),
        torch.linalg.solve_triangular(factor, centred.mT, upper=False).norm(dim=1),  # Mahalanobis
        # The fraction of directions in which the point is near the convex hull.
        ((extents - extents.amax(1, keepdim=True)) / HULL_DEPTH).exp().mean(2).add(1e-3).log(),
    ]
    products = (centred.unsqueeze(3) * centred.unsqueeze(2)).flatten(2)
    moments = torch.cat([torch.ones_like(area.mT), centred, products], 2) * area.mT
    for length in PATCH_LENGTHS:
        mass, first, second = (_apply_gaussian(squared, length) @ moments).split([1, 3, 9], 2)
        mean = first / mass
        patch = (second / mass).unflatten(2, (3, 3)) - mean.unsqueeze(3) * mean.unsqueeze(2)
        trace = patch.diagonal(dim1=2, dim2=3).sum(2).clamp(min=0) + 1e-5
        offset = mean - centred  # long at an edge, and pointing inward at an outer edge
        outward = (offset * centred).sum(2) / (radius + DENSITY_LENGTH)
        descriptors += [offset.norm(dim=2), outward, mass[..., 0].log(), patch[..., 0, 0] / trace]
        if length == PATCH_LENGTHS[0]:
            descriptors.append(patch.square().sum((2, 3)) / trace.square())  # linear or planar
    return torch.stack(descriptors, 2)


def _build_directions(device: torch.device) -> Tensor:
    """Return `(3, DIRECTION_COUNT)` unit vectors on a Fibonacci sphere."""
    step = torch.arange(DIRECTION_COUNT, device=device) + 0.5
    height, angle = 1 - 2 * step / DIRECTION_COUNT, math.pi * (1 + 5**0.5) * step
    radius = (1 - height.square()).sqrt()
    return torch.stack([height, radius * angle.sin(), radius * angle.cos()])


def _apply_gaussian(squared: Tensor, length: float) -> Tensor:
    return (squared / (-2 * length**2)).clamp_(min=-30).exp_()  # denormals are slow


def _standardize_columns(values: Tensor) -> Tensor:
    """A column that varies only by rounding, as a sphere's radius does, stays near zero."""
    centred = values - values.mean(1, keepdim=True)
    floor = 1e-3 * values.abs().amax(1, keepdim=True) + 1e-12
    return centred / (centred.std(1, keepdim=True, correction=0) + floor)


def _normalize(functions: Tensor) -> Tensor:
    centred = functions - functions.mean(1, keepdim=True)
    return centred / (centred.square().sum(2, keepdim=True).mean(1, keepdim=True).sqrt() + 1e-4)
