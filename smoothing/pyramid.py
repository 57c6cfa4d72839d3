"""The pyramid: a cloud at each level of smoothing."""

import numpy as np
import torch
from torch import Tensor

from point_geometry.arrays import to_batch
from point_geometry.interpolation import compute_interpolation_weights
from point_geometry.search.farthest import sample_farthest_points
from point_geometry.search.neighbours import find_knn, gather_points
from pointlens.utils.compute import use_kernels
from pointlens.utils.errors import require
from pointlens.utils.threads import limit_torch_threads, parallel_map
from smoothing.curvature import CurvatureFlow
from smoothing.flow import FLOW_POINTS, Flow

MIN_DISTINCT_POINTS = 16
DEVICE_BATCH_SIZE = 128
CONTROL_NEIGHBOURS = 4
INTERPOLATION_BLOCK = 2**15
DEFAULT_FLOW = CurvatureFlow()


def build_pyramid(points: np.ndarray | Tensor, flow: Flow = DEFAULT_FLOW) -> Tensor:
    """Smooth clouds level by level. The result does not depend on the point order.

    Args:
        points: `(N, 3)` or `(B, N, 3)`, with at least 16 distinct points in each cloud.
        flow: The smoothing algorithm and its schedule.

    Returns:
        `(B, 11, N, 3)` on the device of `points`: float32 for float32 input, and otherwise
        float64. Level 0 is the input, and every level has its mean and root-mean-square radius.
    """
    clouds = to_batch(points)
    require(clouds.isfinite().all(), "Some points are NaN or infinite; remove those rows.")
    with limit_torch_threads(), torch.autocast(clouds.device.type, enabled=False):
        order, is_distinct = _sort_points(clouds)
        counts = is_distinct.sum(1).cpu()
        require(
            counts.min() >= MIN_DISTINCT_POINTS,
            f"Smoothing needs {MIN_DISTINCT_POINTS} distinct points, "
            f"and this cloud has {int(counts.min())}.",
        )
        batch_size = 1 if use_kernels(clouds[:0].float()) else DEVICE_BATCH_SIZE
        groups = [(counts == count).nonzero()[:, 0] for count in counts.unique()]
        result = clouds.new_empty(len(clouds), 1 + len(flow.neighbours), *clouds.shape[1:])
        result[:, 0] = clouds

        def smooth_batch(rows: Tensor) -> Tensor:
            return _smooth(clouds[rows], order[rows], is_distinct[rows], flow)

        batches = [rows for group in groups for rows in group.split(batch_size)]
        for rows, levels in zip(batches, parallel_map(smooth_batch, batches), strict=True):
            result[rows, 1:] = levels
    return result


def _sort_points(clouds: Tensor) -> tuple[Tensor, Tensor]:
    """Return the `(B, N)` lexicographic order, and which sorted rows differ from the previous."""
    order = torch.arange(clouds.shape[1], device=clouds.device).expand(len(clouds), -1)
    for axis in 2, 1, 0:
        order = order.gather(1, clouds[..., axis].gather(1, order).argsort(dim=1, stable=True))
    ordered = gather_points(clouds, order)
    differs = (ordered[:, 1:] != ordered[:, :-1]).any(2)
    return order, torch.nn.functional.pad(differs, (1, 0), value=True)


def _smooth(clouds: Tensor, order: Tensor, is_distinct: Tensor, flow: Flow) -> Tensor:
    """Return the `(B, L, N, 3)` levels of clouds with equal counts of distinct points.

    Sums run in sorted order, so that not even their rounding depends on the input order.
    """
    ordered = gather_points(clouds, order)
    points = _normalise(ordered[is_distinct].view(len(clouds), -1, 3).double()).float()
    controls = points
    if points.shape[1] > FLOW_POINTS:
        controls = gather_points(points, sample_farthest_points(points, FLOW_POINTS))
    levels = _normalise(torch.stack(list(flow.iterate_levels(controls)), 1))
    if controls is not points:
        blocks = points.split(max(INTERPOLATION_BLOCK // len(points), 1), 1)
        levels = torch.cat([_interpolate(block, controls, levels) for block in blocks], 2)
    levels = _normalise(levels.take_along_dim((is_distinct.cumsum(1) - 1)[:, None, :, None], 2))
    centre, radius = _compute_frame(ordered.unsqueeze(1))
    levels = levels.take_along_dim(order.argsort(1)[:, None, :, None], 2)
    return levels.to(centre.dtype) * radius + centre


def _compute_frame(points: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the RMS radius. The maximum radius would be set by one extreme point."""
    centre = points.mean(-2, keepdim=True)
    return centre, (points - centre).square().sum(-1, keepdim=True).mean(-2, keepdim=True).sqrt()


def _normalise(points: Tensor) -> Tensor:
    centre, radius = _compute_frame(points)
    return (points - centre) / radius.clamp(min=1e-30)


def _interpolate(points: Tensor, controls: Tensor, levels: Tensor) -> Tensor:
    """Move `(B, N, 3)` points with their nearest `controls`, through `(B, L, M, 3)` levels."""
    neighbours = find_knn(points, controls, CONTROL_NEIGHBOURS)
    start = gather_points(controls, neighbours)
    base_weights = compute_interpolation_weights((start - points.unsqueeze(2)).square().sum(3))
    variance = start.var(2).sum(2, keepdim=True).clamp(min=1e-12)
    nearest = base_weights.argmax(2)[..., None, None]
    residual = points - (start * base_weights.unsqueeze(3)).sum(2)
    result = []
    for level, moved in enumerate(levels.unbind(1), 1):
        end = gather_points(moved, neighbours)
        # The two sides of a thin part move apart, and a point must follow only one of them.
        separation = (end - end.take_along_dim(nearest, 2)).square().sum(3) / (16 * variance)
        weights = base_weights * (-separation).clamp(min=-30).exp()
        blended = (end * (weights / weights.sum(2, keepdim=True)).unsqueeze(3)).sum(2)
        result.append(blended + residual * (1 - level / levels.shape[1]) ** 2)
    return torch.stack(result, 1)
