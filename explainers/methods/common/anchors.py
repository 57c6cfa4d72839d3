"""Smooth fields on a cloud, from values at a few of its points."""

import torch
from torch import Tensor

from point_geometry.interpolation import compute_interpolation_weights
from point_geometry.search.farthest import find_outermost_point, sample_farthest_points
from point_geometry.search.neighbours import find_knn, gather_points

ANCHOR_NEIGHBOURS = 10


def select_anchor_indices(points: Tensor, count: int) -> Tensor:
    """Return `(B, count)` farthest-point indices, whatever the order of `points`."""
    return sample_farthest_points(points, min(count, points.shape[1]), find_outermost_point(points))


def select_anchors(points: Tensor, count: int) -> Tensor:
    return gather_points(points, select_anchor_indices(points, count))


class Interpolation:
    """Interpolates from anchors to points, by inverse squared distance to the `k` nearest."""

    def __init__(
        self, anchors: Tensor, points: Tensor, k: int = ANCHOR_NEIGHBOURS, softness: float = 0.1
    ) -> None:
        self.count = anchors.shape[1]
        self.index = find_knn(points, anchors, min(k, self.count))
        distances = (gather_points(anchors, self.index) - points.unsqueeze(2)).square().sum(3)
        self.weights = compute_interpolation_weights(distances, softness)

    def __call__(self, values: Tensor) -> Tensor:
        """Map `(B, anchors)` `values` to `(B, N)`."""
        gathered = values.gather(1, self.index.flatten(1)).view_as(self.weights)
        return (gathered * self.weights).sum(2)

    def create_zeros(self) -> Tensor:
        return torch.zeros(len(self.index), self.count, device=self.index.device)


def build_anchor_interpolation(points: Tensor, count: int) -> Interpolation:
    return Interpolation(select_anchors(points, count), points)
