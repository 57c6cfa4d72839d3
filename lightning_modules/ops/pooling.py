"""Pooling over points, with a maximum whose gradient reaches only the argmax rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_modules import ops
from lightning_modules.ops.linear import activate_, apply_autocast
from lightning_modules.ops.pooling_kernels import (
    add_scaled_rows,
    multiply_argmax_rows,
    update_argmax,
)
from point_geometry.search.neighbours import gather_points
from pointlens.utils.compute import (
    SampleFunction,
    compute_linear,
    to_array,
    use_gpu_kernel,
    use_kernels,
)
from pointlens.utils.threads import parallel_map

BLOCK_ROWS = 256


def pool_linear_max(x: Tensor, weight: Tensor) -> Tensor:
    """Return `(x @ weight.T).amax(1)` for `(B, N, C)`, without storing per-point outputs."""
    if use_kernels(x):
        return _LinearMax.apply(x, weight)
    inputs = apply_autocast(x)
    if not (x.requires_grad or weight.requires_grad):
        return compute_linear(inputs, weight).amax(1)
    if use_gpu_kernel(_check_argmax, inputs, *weight.shape):
        argmax = ops.triton_kernels.find_linear_argmax(inputs, weight.to(inputs.dtype))
    else:
        argmax = compute_linear(inputs, weight).argmax(1)
    return (gather_points(x, argmax) * weight).sum(2)


def pool_max_mean(x: Tensor) -> Tensor:
    """Return the max and mean over the points of `(B, N, C)`, concatenated as `(B, 2C)`."""
    if use_kernels(x):
        return _MaxMean.apply(x.contiguous())
    return torch.cat([x.max(1).values, x.mean(1)], 1)


def pool_linear_fused(x: Tensor, weight: Tensor, bias: Tensor, slope: float) -> Tensor | None:
    """Return the `(B, 2, C)` max and mean over points of `leaky_relu(x @ weight.T + bias)`.

    Returns None if `x` needs a gradient, or if no GPU kernel supports it.
    """
    if x.requires_grad or not use_gpu_kernel(_check_pooling, x, *weight.shape):
        return None
    return ops.triton_kernels.pool_linear(x, weight, bias, slope)


def _check_pooling(sample: SampleFunction, output_width: int, input_width: int) -> None:
    x, weight = sample(2, 201, input_width), sample(output_width, input_width)
    bias = sample(output_width).float()
    expected = pool_max_mean(activate_(x.double() @ weight.double().T + bias, 0.2))
    result = ops.triton_kernels.pool_linear(x, weight, bias, 0.2).flatten(1)
    torch.testing.assert_close(result.double(), expected, rtol=5e-5, atol=1e-4)


def _check_argmax(sample: SampleFunction, output_width: int, input_width: int) -> None:
    x, weight = sample(2, 201, input_width), sample(output_width, input_width)
    values = x.double() @ weight.double().T
    result = values.gather(1, ops.triton_kernels.find_linear_argmax(x, weight).unsqueeze(1))
    torch.testing.assert_close(result, values.amax(1, keepdim=True), rtol=5e-5, atol=1e-4)


class RunningArgmax:
    """The index of each channel's largest point so far, for a batch of clouds."""

    def __init__(self, batch_size: int, channel_count: int) -> None:
        self.best = np.full((batch_size, channel_count), -(2**31), np.int32)
        self.rows = np.zeros((batch_size, channel_count), np.int32)

    def update(self, cloud: int, values: Tensor, first_row: int = 0) -> None:
        bits = values.detach().view(torch.int32 if values.itemsize == 4 else torch.int16).numpy()
        magnitude = 2 ** (8 * bits.itemsize - 1) - 1
        update_argmax(bits, magnitude, first_row, self.best[cloud], self.rows[cloud])


class _LinearMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        argmax = RunningArgmax(len(x), len(weight))
        clouds = apply_autocast(x)
        cast_weight = weight.to(clouds.dtype)
        for cloud, points in enumerate(clouds):
            for start in range(0, len(points), BLOCK_ROWS):
                values = compute_linear(points[start : start + BLOCK_ROWS], cast_weight)
                argmax.update(cloud, values, start)
        ctx.arrays = to_array(x), to_array(weight), argmax.rows
        result = np.empty(argmax.rows.shape, np.float32)
        for array, rows, out in zip(ctx.arrays[0], argmax.rows, result, strict=True):
            multiply_argmax_rows(array, ctx.arrays[1], rows, out)
        return torch.from_numpy(result)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        x, weight, argmax = ctx.arrays
        channels = np.arange(len(weight), dtype=np.int32)
        x_gradient = torch.zeros(x.shape)
        weight_gradient = torch.zeros(weight.shape) if ctx.needs_input_grad[1] else None
        for cloud, (rows, scales) in enumerate(zip(argmax, to_array(gradient), strict=True)):
            add_scaled_rows(x_gradient[cloud].numpy(), rows, weight, channels, scales)
            if weight_gradient is not None:
                add_scaled_rows(weight_gradient.numpy(), channels, x[cloud], rows, scales)
        return x_gradient, weight_gradient


class _MaxMean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        argmax = RunningArgmax(len(x), x.shape[2])
        parallel_map(lambda cloud: argmax.update(cloud, x[cloud]), range(len(x)))
        ctx.rows, ctx.count = torch.from_numpy(argmax.rows).long().unsqueeze(1), x.shape[1]
        mean = x.new_ones(len(x), 1, ctx.count) @ x / ctx.count
        return torch.cat([x.gather(1, ctx.rows), mean], 2).squeeze(1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        max_gradient, mean_gradient = gradient.unsqueeze(1).chunk(2, 2)
        result = (mean_gradient / ctx.count).repeat(1, ctx.count, 1)
        return result.scatter_add_(1, ctx.rows, max_gradient)
