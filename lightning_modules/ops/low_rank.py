"""Approximate pooling of a wide layer, for the many subsets of one cloud.

One shape's features have a low rank. That subspace is enough to find each channel's argmax, whose
value is then computed exactly, and to estimate how much of the mean the activation clips.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_modules.ops.inference import FoldedLayer
from lightning_modules.ops.int16 import Quantised, multiply, pack_panels, quantise
from pointlens.utils.compute import compute_linear_unchecked, to_array
from pointlens.utils.kernels import compile_kernel

RANK = 64
POWER_ITERATIONS = 2
MAX_RELATIVE_ERROR = 0.08
"""Relative to the deviation of the outputs on the whole cloud. Above it, the full layer runs."""
BLOCK_ROWS = 32


@dataclass(frozen=True)
class LowRankLayer:
    """A layer whose weight is approximately `up @ down`."""

    layer: FoldedLayer
    down: Quantised
    up: Quantised

    def pool_max_mean(self, x: Tensor) -> Tensor:
        """Return the max and mean over points of the layer's outputs for `x`. No gradient."""
        weight, bias = self.layer.weight, self.layer.bias
        means = compute_linear_unchecked(x.mean(1), weight, bias).numpy()
        parameters = weight.numpy(), bias.numpy(), np.float32(self.layer.slope)
        pooled = torch.empty(len(x), 2, len(weight))
        for cloud, mean, out in zip(x.numpy(), means, pooled.numpy(), strict=True):
            projected = multiply(quantise(cloud), self.down)
            deviations = quantise(projected - projected.mean(0))
            _pool_deviations(deviations, self.up, mean, cloud, *parameters, out)
        return pooled.flatten(1)


def fit_low_rank_layer(layer: FoldedLayer, inputs: Tensor) -> LowRankLayer | None:
    """Fit `layer` on a whole cloud's `(N, C)` inputs. Return None if too small or inaccurate."""
    if min(*layer.weight.shape, len(inputs)) < 4 * RANK:
        return None
    outputs = compute_linear_unchecked(inputs - inputs.mean(0), layer.weight)
    up = layer.weight[:, :RANK]  # independent of the point order
    for _ in range(POWER_ITERATIONS):
        up = torch.linalg.qr(outputs.T @ (outputs @ up)).Q
    explained_variance = (outputs @ up).square().sum() / outputs.square().sum()
    if not explained_variance >= 1 - MAX_RELATIVE_ERROR**2:  # true for NaN too
        return None
    factors = (pack_panels(quantise(to_array(factor))) for factor in (up.T @ layer.weight, up))
    return LowRankLayer(layer, *factors)


@compile_kernel
def _pool_deviations(
    deviations: Quantised,
    up: Quantised,
    mean: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    slope: np.float32,
    out: np.ndarray,
) -> None:
    count, channels = len(x), len(mean)
    largest, total = np.full(channels, -3e38, np.float32), np.zeros(channels, np.float32)
    argmax = np.zeros(channels, np.int32)
    for start in range(0, count, BLOCK_ROWS):
        block = multiply(
            Quantised(deviations.pairs[start : start + BLOCK_ROWS], deviations.scale), up
        )
        for i in range(len(block)):
            row_values = block[i]
            for c in range(channels):
                value = row_values[c] + mean[c]
                argmax[c] = np.int32(start + i) if value > largest[c] else argmax[c]
                largest[c] = max(largest[c], value)
                total[c] += max(value, slope * value)
    for c in range(channels):
        value, point, row = bias[c], x[argmax[c]], weight[c]
        for j in range(len(row)):
            value += point[j] * row[j]
        out[0, c], out[1, c] = max(value, slope * value), total[c] / count
