"""PointConv (Wu et al. 2019)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_modules.networks.layers import Dense, Head, build_mlp
from lightning_modules.ops.density import estimate_density
from lightning_modules.ops.linear import apply_linear
from point_geometry.network import PointFeatures, PointNetwork
from point_geometry.search.farthest import sample_farthest_points
from point_geometry.search.neighbours import find_knn, gather_points

KERNEL_WEIGHTS = 16


class PointConvStage(nn.Module):
    """A density-weighted convolution around sampled centres, or around the cloud's mean."""

    def __init__(
        self,
        input_width: int,
        widths: tuple[int, ...],
        bandwidth: float,
        groups: tuple[int, int] | None,
    ) -> None:
        super().__init__()
        self.first = Dense(3 + input_width, widths[0])
        self.rest = build_mlp(*widths)
        self.weight_net = build_mlp(3, 8, 8, KERNEL_WEIGHTS)
        self.density_net = build_mlp(1, 16, 8, 1)
        self.output = Dense(KERNEL_WEIGHTS * widths[-1], widths[-1])
        self.bandwidth, self.groups = bandwidth, groups

    def forward(self, points: Tensor, features: Tensor | None) -> tuple[Tensor, Tensor]:
        centres, hidden, weights = self.group_points(points, features)
        return centres, self.output.convolve(self.rest[-1], hidden, weights)

    def group_points(
        self, points: Tensor, features: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the centres, and each group member's last-layer input and kernel weights."""
        if self.groups is None:
            centres = points.mean(1, keepdim=True)
            index = torch.arange(points.shape[1], device=points.device).expand(len(points), 1, -1)
        else:
            centres = gather_points(points, sample_farthest_points(points, self.groups[0]))
            index = find_knn(centres, points, self.groups[1])
        offsets = gather_points(points, index) - centres.unsqueeze(2)

        inverse_density = 1 / estimate_density(points, self.bandwidth).unsqueeze(2)
        inverse_density = gather_points(inverse_density, index)
        scale = self.density_net(inverse_density / inverse_density.max(2, keepdim=True).values)

        if features is None:
            hidden = self.first(offsets)
        else:
            # The features are multiplied once per point, before the gather.
            offset_weight, feature_weight = self.first.weight.split([3, features.shape[2]], 1)
            hidden = apply_linear(offsets, offset_weight.contiguous())
            projected = apply_linear(features.to(offsets.dtype), feature_weight.contiguous())
            hidden += gather_points(projected, index)
            hidden = self.first.finish(hidden)
        *middle, _ = self.rest
        for layer in middle:
            hidden = layer(hidden)
        # Scaling the 16 weights by the density is equivalent to scaling the wider features.
        return centres, hidden, self.weight_net(offsets) * scale


class PointConv(PointNetwork):
    """Two sampled PointConv stages, a global one, and a classifier head."""

    def __init__(
        self,
        num_classes: int,
        width: int = 1024,
        centres: tuple[int, int] = (512, 128),
        neighbours: tuple[int, int] = (32, 64),
        dropout: float = 0.7,
        channels: Sequence[str] = (),
    ) -> None:
        super().__init__(channels)
        self.min_points = neighbours[0]
        unit = width // 16
        first, second = zip(centres, neighbours, strict=True)
        fine = PointConvStage(self.columns - 3, (unit, unit, 2 * unit), 0.1, first)
        coarse = PointConvStage(2 * unit, (2 * unit, 2 * unit, 4 * unit), 0.2, second)
        self.stages = nn.ModuleList([fine, coarse])
        self.whole = PointConvStage(4 * unit, (4 * unit, 8 * unit, 16 * unit), 0.4, None)
        self.head = Head(16 * unit, num_classes, (dropout, dropout))

    def extract_features(self, points: Tensor) -> PointFeatures:
        points, features = self.split_columns(points)
        for stage in self.stages:
            points, features = stage(points, features)
        _, hidden, weights = self.whole.group_points(points, features)

        def classify(x: Tensor) -> Tensor:
            return self.head(self.whole.output.aggregate(x.unsqueeze(1), weights).squeeze(1))

        return PointFeatures(points, self.whole.rest[-1](hidden).squeeze(1), classify)
