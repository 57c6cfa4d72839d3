"""Differentiable matrix products on the CPU's fastest library."""

from typing import Any

import torch
from torch import Tensor

from pointlens.utils.compute import compute_linear, use_kernels


def apply_autocast(x: Tensor) -> Tensor:
    """Return `x` in the dtype that autocast would multiply it in."""
    device = x.device.type
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x


def apply_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False
) -> Tensor:
    """Return `torch.nn.functional.linear`, with an optional ReLU in the same pass."""
    if use_kernels(x):
        return _Linear.apply(apply_autocast(x).contiguous(), weight, bias, relu)
    result = torch.nn.functional.linear(x, weight, bias)
    return result.relu_() if relu else result


def compute_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and covariance of the rows of `(M, C)`, in at least float32."""
    return _Moments.apply(x.to(torch.promote_types(x.dtype, torch.float32)))


def sum_weighted(values: Tensor, weights: Tensor) -> Tensor:
    """Return `values.mT @ weights`. The gradient for `values` is contiguous."""
    return _WeightedSums.apply(values, weights)


def activate_(y: Tensor, slope: float) -> Tensor:
    """Apply a leaky ReLU in place."""
    if slope == 1:
        return y
    return torch.nn.functional.leaky_relu_(y, slope) if slope else y.relu_()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        weight = weight.to(x.dtype)
        result = compute_linear(x, weight, bias, relu)
        saved_input = x if ctx.needs_input_grad[1] else None
        ctx.save_for_backward(saved_input, weight, result if relu else None)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, activated = ctx.saved_tensors
        if activated is not None:
            gradient = torch.ops.aten.threshold_backward(gradient, activated, 0)
        rows = gradient.reshape(-1, gradient.shape[-1])
        return (
            compute_linear(gradient, weight.T) if ctx.needs_input_grad[0] else None,
            _multiply_transposed(rows, x.flatten(0, -2)) if ctx.needs_input_grad[1] else None,
            rows.sum(0) if ctx.needs_input_grad[2] else None,
            None,
        )


class _Moments(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        mean = x.mean(0)
        centred = x - mean
        ctx.save_for_backward(centred)
        return mean, _multiply_transposed(centred, centred) / len(x)

    @staticmethod
    def backward(ctx: Any, mean_gradient: Tensor, covariance_gradient: Tensor) -> Tensor:
        (centred,) = ctx.saved_tensors
        symmetric = covariance_gradient + covariance_gradient.T
        return compute_linear(centred, symmetric / len(centred), mean_gradient / len(centred))


class _WeightedSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(values, weights)
        return values.mT @ weights

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        values, weights = ctx.saved_tensors
        return weights @ gradient.mT, values @ gradient


def _multiply_transposed(left: Tensor, right: Tensor) -> Tensor:
    """Return `left.T @ right` for tall matrices, transposing cache-sized blocks."""
    if not use_kernels(left):
        return compute_linear(left.T, right.T)
    rows = max(2**18 // left.shape[1], 1024)
    total = left.new_zeros(left.shape[1], right.shape[1], dtype=torch.float32)
    for left_block, right_block in zip(left.split(rows), right.split(rows), strict=True):
        if left.dtype == torch.float32:
            total += compute_linear(left_block.T, right_block.T)
        else:  # PyTorch's own bfloat16 product is oneDNN's, and needs no transposed copy
            total += left_block.T @ right_block
    return total
