"""A folded linear layer fused with its pooling on a CPU, with a gradient for the input only."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from lightning_modules.ops import inference_kernels, pooling_kernels
from lightning_modules.ops.pooling import RunningArgmax
from pointlens.utils.compute import to_array


class FoldedLayer(Protocol):
    """A linear layer and leaky ReLU with constant weights."""

    weight: Tensor
    bias: Tensor
    slope: float

    def multiply(self, cloud: Tensor) -> Tensor: ...


class LinearMaxMean(torch.autograd.Function):
    """The `(B, 2C)` max and mean over points of a layer's outputs.

    The mean's gradient takes one of two values per channel, so it needs no dense product.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: FoldedLayer) -> Tensor:
        ctx.values, ctx.layer = [], layer
        pooled = torch.empty(len(x), 2, len(layer.weight))
        for cloud, out in zip(x.detach(), pooled.numpy(), strict=True):
            values = layer.multiply(cloud)
            arrays = values.numpy(), layer.bias.numpy()
            inference_kernels.pool_activations(*arrays, np.float32(layer.slope), out)
            ctx.values += [values] if ctx.needs_input_grad[0] else []
        ctx.is_max_positive = pooled[:, 0] > 0
        return pooled.flatten(1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        weight, slope, count = ctx.layer.weight, ctx.layer.slope, len(ctx.values[0])
        max_gradient, mean_gradient = gradient.chunk(2, 1)
        result = torch.empty(len(gradient), 1 + count, weight.shape[1])
        result[:, 0] = (mean_gradient * (slope / count)) @ weight  # a point with no active channel
        mean_scales = to_array(mean_gradient * ((1 - slope) / count))
        max_scales = to_array(torch.where(ctx.is_max_positive, max_gradient, slope * max_gradient))
        argmax = RunningArgmax(*max_gradient.shape)
        channels, bias = np.arange(len(weight), dtype=np.int32), ctx.layer.bias.numpy()
        for i, (values, out) in enumerate(zip(ctx.values, result.numpy(), strict=True)):
            rows = weight.numpy()
            inference_kernels.sum_active_rows(values.numpy(), bias, mean_scales[i], rows, out)
            argmax.update(i, values)
            pooling_kernels.add_scaled_rows(out[1:], argmax.rows[i], rows, channels, max_scales[i])
        return result[:, 1:], None
