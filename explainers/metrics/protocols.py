"""The clouds that each protocol scores, given an ordering of the points."""

import torch
from torch import Tensor

from point_geometry.search.neighbours import find_knn, gather_points

STEP_COUNT = 20
BLUR_NEIGHBOURS = 16
DROPPING_NEIGHBOURS = 32


def get_fractions() -> Tensor:
    """0, 0.05, …, 1."""
    return torch.arange(STEP_COUNT + 1, dtype=torch.float64) / STEP_COUNT


def get_subset_sizes(count: int) -> list[int]:
    """The cloud's size at each step of the dropping protocol."""
    return [max(count - round(step * count / STEP_COUNT), 1) for step in range(STEP_COUNT)]


def find_blur_neighbours(points: Tensor) -> Tensor:
    """`(B, N, 16)`: the points over which the smoothing protocol averages a mask."""
    return find_knn(points, points, min(BLUR_NEIGHBOURS, points.shape[1]))


def blur_masks(masks: Tensor, neighbours: Tensor) -> Tensor:
    """Average `(B, M, N)` masks over `(B, N, K)` neighbours."""
    index = neighbours.flatten(1).unsqueeze(1).expand(-1, masks.shape[1], -1)
    return masks.gather(2, index).unflatten(2, neighbours.shape[1:]).mean(-1)


def compute_gaussian_weights(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`(B, N, count)` nearest points, and Gaussian weights that fade toward the farthest."""
    index = find_knn(points, points, min(count, points.shape[1]))
    squared = (gather_points(points, index) - points.unsqueeze(2)).square().sum(3)
    return index, (-2 * squared / squared.amax(2, keepdim=True).clamp(min=1e-30)).softmax(2)


def blur_values(points: Tensor, values: Tensor, count: int = DROPPING_NEIGHBOURS) -> Tensor:
    """Blur `(B, N, C)` values. Scattered points keep a class alive, whichever points they are."""
    index, weights = compute_gaussian_weights(points, count)
    return (gather_points(values, index) * weights.unsqueeze(3)).sum(2)


def build_deletion_masks(points: Tensor, order: Tensor) -> Tensor:
    """`(B, 21, N)` masks of the smoothing protocol. Insertion uses their complement."""
    counts = (get_fractions() * points.shape[1]).round().to(order)
    top = order.argsort(1).unsqueeze(1) < counts.unsqueeze(1)
    return blur_masks(top.to(points.dtype), find_blur_neighbours(points))
