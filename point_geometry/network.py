"""The base class of the built-in networks, which the explainers call without probing."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from point_geometry.card import ModelCard
from point_geometry.files.channels import get_channel_width, require_channel_names
from pointlens.utils.errors import require


class PointFeatures(NamedTuple):
    """A network's last per-point layer."""

    positions: Tensor
    """`(B, M, 3)`: x, y and z of the input, or of the points that were subsampled from it."""
    values: Tensor
    """`(B, M, C)`."""
    classify: Callable[[Tensor], Tensor]
    """The rest of the network, from `values` to logits."""


class PointNetwork(nn.Module):
    """A `(B, N, 3 + C)` to logits network that in eval mode is deterministic and thread-safe.

    Each point holds x, y and z, and then the columns of `channels`.
    """

    card: ModelCard | None = None
    min_points = 1
    cpu_points = 2**13
    """Points per call on a CPU, such that the widest layer stays in the cache."""

    def __init__(self, channels: Sequence[str] = ()) -> None:
        super().__init__()
        require_channel_names(channels)
        self.channels = tuple(channels)
        self.columns = 3 + sum(map(get_channel_width, channels))

    def split_columns(self, points: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the positions, and the channel columns if the network has any."""
        require(
            points.shape[-1] == self.columns,
            f"This network takes {self.columns} columns per point "
            f"({', '.join(('x', 'y', 'z', *self.channels))}), but got {tuple(points.shape)}.",
        )
        if not self.channels:
            return points, None
        return points[..., :3].contiguous(), points[..., 3:]

    def extract_features(self, points: Tensor) -> PointFeatures:
        """Run the network on `points` up to its last per-point layer."""
        raise NotImplementedError

    def forward(self, points: Tensor) -> Tensor:
        features = self.extract_features(points)
        return features.classify(features.values)

    def bind_cloud(self, cloud: Tensor) -> Callable[[Tensor], Tensor]:
        """Return a function from `(M, K)` indices into the `(N, 3 + C)` `cloud` to logits.

        Subclasses precompute here what is the same for every subset.
        """
        return lambda kept: self(cloud[kept])

    def forward_with_penalty(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and the network's regularisation term for the training loss."""
        return self(points), points.new_zeros(())


@torch.no_grad()
def fold_network(module: nn.Module, rough: bool) -> nn.Module:
    """Return an inference copy of `module`, whose gradients reach only its input.

    Args:
        module: In eval mode. Each layer with a `fold` method is replaced by that method's result.
        rough: Allow reduced precision. The copy then supports no gradient.
    """
    fold: Any = getattr(module, "fold", None)
    if fold is not None:
        return fold(rough)
    result = copy.copy(module)
    result._modules = {
        name: child if child is None else fold_network(child, rough)
        for name, child in module._modules.items()
    }
    return result
