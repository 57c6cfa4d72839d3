"""The reference panel's classifier on our layers: the same function, several times faster."""

from pathlib import Path

from torch import Tensor

from lightning_modules.checkpoints import published
from lightning_modules.checkpoints.loading import read_checkpoint
from lightning_modules.networks.layers import Dense, Head, build_mlp
from point_geometry.network import PointFeatures, PointNetwork


class FastVanilla(PointNetwork):
    def __init__(self, weights: Path) -> None:
        super().__init__()
        self.trunk = build_mlp(3, 64, 64, 64, 128)
        self.pooled = Dense(128, 1024)
        self.head = Head(1024, 40)
        names = ["trunk.0", "trunk.1", "trunk.2", "trunk.3", "pooled"]
        layers = published.map_convolution_layers(names, "feature_model")
        layers |= published.map_head_layers("head", "linear", "bn", 1)
        self.load_state_dict(published.convert_state_dict(read_checkpoint(weights), layers))
        self.eval()

    def forward(self, points: Tensor) -> Tensor:
        return self.head(self.pooled.pool_max(self.trunk(points)))

    def extract_features(self, points: Tensor) -> PointFeatures:
        values = self.pooled(self.trunk(points))
        return PointFeatures(points, values, lambda x: self.head(x.max(1).values))
