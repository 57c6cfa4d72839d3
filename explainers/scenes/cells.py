"""A context as a few hundred cells, with the prior covariance of their effects on the score."""

from dataclasses import dataclass

import torch
from scipy.spatial import KDTree
from torch import Tensor

from explainers.methods.common.surrogate import standardize
from point_geometry.search.farthest import find_outermost_point, sample_farthest_points

MAX_CELLS, MAX_CANDIDATES = 512, 2**14
SPATIAL_SCALES = (
    (0.0, 0.3, 0.03),
    (0.06, 0.5, 0.1),
    (0.12, 0.3, 0.3),
    (0.25, 0.4, 0.4),
    (0.5, 0.15, 0.3),
)
"""Each Gaussian kernel's length, relative to the context's radius, and its variance in the prior
and in the random fields. The fields are smoother, since a model survives scattered removals."""
CHANNEL_VARIANCE, TREND_VARIANCE = 1.0, 0.5
DENSITY_LENGTH, BOUNDARY_LENGTH = 0.1, 0.1


@dataclass(frozen=True)
class Prior:
    """The expected size of each point's effect. It says nothing about the sign."""

    up: int | None
    """The index of the up axis, along which a trend is allowed. With None, along all axes."""
    outside_weight: float
    """Of the surroundings, relative to the object's own points."""
    density_exponent: float
    """Above 0, a point of a sparse area weighs more, since few others can replace it."""


@dataclass(frozen=True)
class Cells:
    """C groups of nearby points, each of which is kept or removed as a whole."""

    index: Tensor
    """`(N,)`: each point's cell."""
    counts: Tensor
    """`(C,)` points in each cell."""
    distances: Tensor
    """`(C,)` from the object."""
    covariance: Tensor
    """`(C, C)`: of the effect of one point of each cell."""
    field_factor: Tensor
    """`(C, C)`: turns white noise into the random fields that shape the subsets."""


def build_cells(points: Tensor, channels: Tensor, distances: Tensor, prior: Prior) -> Cells:
    """Group `(N, 3)` points. All lengths follow from their extent, so no sensor needs fitting.

    Args:
        points: The context.
        channels: `(N, D)` further values that the model receives.
        distances: `(N,)` from the object.
        prior: How much effect to expect where.
    """
    points = points - points.mean(0)
    candidates = points[:: len(points) // MAX_CANDIDATES + 1].unique(dim=0)[None]
    count = min(MAX_CELLS, candidates.shape[1])
    centres = candidates[
        0, sample_farthest_points(candidates, count, find_outermost_point(candidates))[0]
    ]
    index = torch.from_numpy(KDTree(centres).query(points)[1])
    counts = index.bincount(minlength=count).float().clamp(min=1)
    columns = torch.column_stack([distances, channels])
    means = torch.zeros(count, columns.shape[1]).index_add(0, index, columns) / counts[:, None]
    radius = 1.2 * centres.var(0, correction=0).sum().sqrt().clamp(min=1e-12)
    squared = torch.cdist(centres / radius, centres / radius).square()

    local = torch.zeros(2, count, count)
    for length, *variances in SPATIAL_SCALES:
        kernel = _apply_gaussian(squared, length) if length else torch.eye(count)
        local += torch.tensor(variances)[:, None, None] * kernel
    if channels.shape[1]:
        values = standardize(means[:, 1:].T).T
        similarity = _apply_gaussian(torch.cdist(values, values).square(), values.shape[1] ** 0.5)
        local += CHANNEL_VARIANCE * similarity * (1 + _apply_gaussian(squared, 0.4)) / 2

    distance = means[:, 0] / radius
    inside = (-distance / BOUNDARY_LENGTH).exp()
    heights = centres.T if prior.up is None else centres.T[prior.up, None]
    trends = standardize(
        torch.vstack([distance, inside, heights, inside * (heights - heights.amin(1, True))])
    )
    trend = TREND_VARIANCE * trends.T @ trends / len(trends)

    density = _apply_gaussian(squared, DENSITY_LENGTH) @ counts
    weights = (density * counts.sum() / (density @ counts)) ** -prior.density_exponent
    if not distances.all():  # the object's own points are part of the context
        weights *= prior.outside_weight + (1 - prior.outside_weight) * inside
    covariance = local[0] * weights * weights[:, None] + trend
    return Cells(index, counts, distance, covariance, torch.linalg.cholesky(local[1] + trend))


def _apply_gaussian(squared: Tensor, length: float) -> Tensor:
    return (squared / (-2 * length**2)).clamp(min=-30).exp()  # denormals are slow
