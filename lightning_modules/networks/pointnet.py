"""PointNet (Qi et al. 2017), with both T-Nets."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from lightning_modules.networks.folded import FoldedDense
from lightning_modules.networks.layers import Dense, Head, build_mlp
from point_geometry.network import PointFeatures, PointNetwork
from pointlens.utils.compute import use_kernels


class TNet(nn.Module):
    """Predicts a `size` × `size` matrix that aligns the first columns of a cloud."""

    def __init__(self, input_width: int, size: int, width: int) -> None:
        super().__init__()
        self.size = size
        self.trunk = build_mlp(input_width, 64, 128)
        self.pooled = Dense(128, width)
        self.head = Head(width, size * size)
        # Start from the identity, as the paper does.
        nn.init.zeros_(self.head.output.weight)
        nn.init.zeros_(self.head.output.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.predict_matrix(self.pooled.pool_max(self.trunk(x)))

    def predict_matrix(self, pooled: Tensor) -> Tensor:
        residual = self.head(pooled).view(-1, self.size, self.size)
        return residual + torch.eye(self.size, device=pooled.device)


class PointNet(PointNetwork):
    """A shared MLP with input and feature transforms, max pooling, and a classifier head."""

    def __init__(
        self,
        num_classes: int,
        width: int = 1024,
        dropout: float = 0.4,
        orthogonality: float = 1e-3,
        channels: Sequence[str] = (),
    ) -> None:
        super().__init__(channels)
        self.input_transform = TNet(self.columns, 3, width)
        self.first = Dense(self.columns, 64)
        self.feature_transform = TNet(64, 64, width)
        self.second = Dense(64, 128)
        self.pooled = Dense(128, width, slope=1)
        self.head = Head(width, num_classes, dropout=(0.0, dropout))
        self.orthogonality = orthogonality

    def forward(self, points: Tensor, alignment: Tensor | None = None) -> Tensor:
        """Return the logits. `alignment` is the first T-Net's matrix, if already computed."""
        return self.head(self.pooled.pool_max(self._run_trunk(points, alignment)[0]))

    def bind_cloud(self, cloud: Tensor) -> Callable[[Tensor], Tensor]:
        """Run the first T-Net's per-point layers once, since no subset changes them."""
        first = self.input_transform
        if not (isinstance(first.pooled, FoldedDense) and use_kernels(cloud)):
            return super().bind_cloud(cloud)
        pooled = first.pooled.bind_max_pool(first.trunk(cloud))
        return lambda indices: self(cloud[indices], first.predict_matrix(pooled(indices)))

    def forward_with_penalty(self, points: Tensor) -> tuple[Tensor, Tensor]:
        features, transform = self._run_trunk(points)
        deviation = transform @ transform.mT - torch.eye(64, device=points.device)
        penalty = self.orthogonality * torch.linalg.matrix_norm(deviation).mean()
        return self.head(self.pooled.pool_max(features)), penalty

    def extract_features(self, points: Tensor) -> PointFeatures:
        values = self.pooled(self._run_trunk(points)[0])
        positions, _ = self.split_columns(points)
        return PointFeatures(positions, values, lambda x: self.head(x.max(1).values))

    def _run_trunk(self, points: Tensor, alignment: Tensor | None = None) -> tuple[Tensor, Tensor]:
        positions, channels = self.split_columns(points)
        aligned = positions @ (self.input_transform(points) if alignment is None else alignment)
        # As in the published weights, the matrix is not applied to normals.
        features = self.first(aligned if channels is None else torch.cat([aligned, channels], 2))
        transform = self.feature_transform(features)
        return self.second(features @ transform.to(features.dtype)), transform
