"""Linear layers with batch norm, on channels-last tensors."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from lightning_modules.networks.folded import FoldedDense
from lightning_modules.ops.batch_norm import compute_affine
from lightning_modules.ops.linear import activate_, apply_linear, compute_moments, sum_weighted
from lightning_modules.ops.pooling import pool_linear_max, pool_max_mean


class Dense(nn.Module):
    """Linear, batch norm, then a leaky ReLU: `slope` 0 is a plain ReLU, and 1 is the identity."""

    def __init__(self, input_width: int, output_width: int, slope: float = 0.0) -> None:
        super().__init__()
        self.weight = nn.Linear(input_width, output_width, bias=False).weight
        self.norm = nn.BatchNorm1d(output_width)
        self.slope = slope

    def forward(self, x: Tensor) -> Tensor:
        if self.norm.training or x.numel() < self.weight.numel():
            return self.finish(apply_linear(x, self.weight))
        scale, shift = compute_affine(self.norm)
        y = apply_linear(x, self.weight * scale.unsqueeze(1), shift, relu=self.slope == 0)
        return y if self.slope == 0 else activate_(y, self.slope)

    def finish(self, y: Tensor) -> Tensor:
        """Apply the batch norm and the activation to the linear layer's output `y`."""
        if self.norm.training:
            return activate_(self.norm(y.flatten(0, -2)), self.slope).view(y.shape)
        scale, shift = compute_affine(self.norm)
        return activate_(torch.addcmul(shift, y, scale), self.slope)

    def pool_max(self, x: Tensor) -> Tensor:
        """Return `self(x).amax(1)`. Batch statistics are derived from those of the narrower `x`."""
        moments = None
        if self.norm.training:
            with torch.autocast(x.device.type, enabled=False):
                mean, covariance = compute_moments(x.flatten(0, 1))
                variance = (apply_linear(self.weight, covariance) * self.weight).sum(1)
                moments = self.weight @ mean, variance, x.shape[0] * x.shape[1]
        sign = self._get_sign()
        scale, shift = compute_affine(self.norm, moments)
        maxima = pool_linear_max(x, self.weight * sign.unsqueeze(1))
        return activate_(torch.addcmul(shift, maxima, scale * sign), self.slope)

    def pool_max_mean(self, x: Tensor) -> Tensor:
        """Return the max and mean of `self(x)` over points, concatenated."""
        return pool_max_mean(self(x))

    def aggregate(self, values: Tensor, weights: Tensor) -> Tensor:
        """Apply this layer to `values.mT @ weights` for each group of `(B, G, K, C)` values."""
        return self(sum_weighted(values, weights).flatten(2))

    def convolve(self, last: nn.Module, x: Tensor, weights: Tensor) -> Tensor:
        """Return `aggregate(last(x), weights)`. The folded layer fuses these steps."""
        return self.aggregate(last(x), weights)

    def fold(self, rough: bool) -> nn.Module:
        """Return the inference form of this layer; see `fold_network`."""
        scale, shift = compute_affine(self.norm)
        return FoldedDense(self.weight * scale.unsqueeze(1), shift, self.slope, rough)

    def _get_sign(self) -> Tensor:
        """Return -1 where batch norm reverses a channel's order, and 1 elsewhere."""
        return torch.ones_like(self.norm.weight).copysign_(self.norm.weight.detach())


def build_mlp(*widths: int, slope: float = 0.0) -> nn.Sequential:
    """Return a `Dense` layer for each consecutive pair of `widths`."""
    return nn.Sequential(*(Dense(*pair, slope) for pair in pairwise(widths)))


class Head(nn.Module):
    """The fully connected layers from a pooled feature to the outputs."""

    def __init__(
        self,
        input_width: int,
        output_width: int,
        dropout: tuple[float, float] = (0.0, 0.0),
        slope: float = 0.0,
    ) -> None:
        super().__init__()
        self.hidden = build_mlp(input_width, 512, 256, slope=slope)
        self.dropout = dropout
        self.output = nn.Linear(256, output_width)

    def forward(self, x: Tensor) -> Tensor:
        for layer, rate in zip(self.hidden, self.dropout, strict=True):
            x = nn.functional.dropout(layer(x), rate, self.training)
        return self.output(x)
