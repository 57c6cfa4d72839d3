"""DGCNN (Wang et al. 2019)."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from lightning_modules.networks.folded import FoldedDense, FoldedEdgeConv
from lightning_modules.networks.layers import Dense, Head
from lightning_modules.ops.batch_norm import compute_affine
from lightning_modules.ops.edges import reduce_edges
from lightning_modules.ops.linear import activate_, apply_autocast, apply_linear
from lightning_modules.ops.low_rank import fit_low_rank_layer
from lightning_modules.ops.pooling import pool_max_mean
from point_geometry.network import PointFeatures, PointNetwork
from point_geometry.search.neighbours import find_knn
from pointlens.utils.compute import use_kernels
from pointlens.utils.errors import require

SLOPE = 0.2


class EdgeConv(Dense):
    """The maximum of `Dense([xj - xi, xi])` over each point's k nearest in feature space.

    The layer is linear before its batch norm and monotonic after it, so each point is projected
    once, and only sums and maxima are taken over the edges.
    """

    def __init__(self, input_width: int, output_width: int, k: int) -> None:
        super().__init__(2 * input_width, output_width, SLOPE)
        self.k = k

    def forward(self, x: Tensor, space: Tensor | None = None) -> Tensor:
        """Return the features of `x`. Neighbours are searched in `space`, which defaults to `x`."""
        space = x if space is None else space
        neighbours = find_knn(space, space, self.k)
        sign = self._get_sign()
        projections = apply_linear(x, self._build_projection(sign))
        maxima, (mean, mean_square) = reduce_edges(projections, neighbours, self.norm.training)
        moments = None
        if self.norm.training:
            variance = (mean_square - mean.square()).to(maxima.dtype)
            moments = mean.to(maxima.dtype) * sign, variance, neighbours.numel()
        scale, shift = compute_affine(self.norm, moments)
        return activate_(torch.addcmul(shift, maxima, scale * sign), self.slope)

    def fold(self, rough: bool) -> nn.Module:
        scale, shift = compute_affine(self.norm)
        return FoldedEdgeConv(self._build_projection(scale), shift, self.slope, rough, self.k)

    def _build_projection(self, scale: Tensor) -> Tensor:
        """Return the weight rows for an edge's neighbour, then those for its centre."""
        difference_weight, centre_weight = (self.weight * scale.unsqueeze(1)).chunk(2, 1)
        return torch.cat([difference_weight, centre_weight - difference_weight])


class DGCNN(PointNetwork):
    """Four EdgeConv layers, max and mean pooling, and a classifier head."""

    cpu_points = 2**12

    def __init__(
        self,
        num_classes: int,
        k: int = 20,
        width: int = 1024,
        dropout: float = 0.5,
        channels: Sequence[str] = (),
    ) -> None:
        super().__init__(channels)
        require(type(k) is int and k >= 1, f"k is {k!r}; expected an integer of 1 or more.")
        self.min_points = k
        widths = (self.columns, 64, 64, 128, 256)
        self.edges = nn.ModuleList(EdgeConv(*pair, k) for pair in pairwise(widths))
        self.embedding = Dense(sum(widths[1:]), width, SLOPE)
        self.head = Head(2 * width, num_classes, (dropout, dropout), SLOPE)

    def forward(self, points: Tensor) -> Tensor:
        return self.head(self.embedding.pool_max_mean(self._run_edge_layers(points)))

    def bind_cloud(self, cloud: Tensor) -> Callable[[Tensor], Tensor]:
        layer = self.embedding
        if not (isinstance(layer, FoldedDense) and layer.rough and use_kernels(cloud)):
            return super().bind_cloud(cloud)
        low_rank = fit_low_rank_layer(layer, self._run_edge_layers(cloud[None])[0])
        pool = (low_rank or layer).pool_max_mean
        return lambda indices: self.head(pool(self._run_edge_layers(cloud[indices])))

    def extract_features(self, points: Tensor) -> PointFeatures:
        positions, _ = self.split_columns(points)
        values = self.embedding(self._run_edge_layers(points))
        return PointFeatures(positions, values, lambda x: self.head(pool_max_mean(x)))

    def _run_edge_layers(self, points: Tensor) -> Tensor:
        positions, _ = self.split_columns(points)
        x = points
        features: list[Tensor] = []
        for layer in self.edges:
            # The first search uses positions only: unit normals would dominate the distances.
            x = layer(x, None if features else positions)
            features.append(apply_autocast(x))
        return torch.cat(features, 2)
