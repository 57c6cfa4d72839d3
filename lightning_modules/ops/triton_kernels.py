"""Triton kernels for EdgeConv's reduction and for a linear layer fused with its pooling.

An edge is `projections[j, :C] + projections[i, C:]`, where j is a neighbour of i. Point counts are
run-time arguments, so clouds of any size share one compiled kernel.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointlens.utils.compute import launch_kernel

EDGE_ROWS, EDGE_CHANNELS = tl.constexpr(32), tl.constexpr(64)
EDGE_OPTIONS = {"num_warps": 4}
POOL_BLOCK = 128
POOL_OPTIONS = {"num_warps": 8, "num_stages": 3}


def reduce_edges(
    projections: Tensor, neighbours: Tensor, bias: Tensor | None, slope: float, moments: bool
) -> tuple[Tensor, Tensor | None]:
    """Return the `(B, N, C)` leaky ReLU of each point's largest edge plus `bias`.

    With `moments`, also return the `(2, C)` sums of all edges and of their squares, in float64.
    """
    (batch_size, point_count, k), channel_count = neighbours.shape, projections.shape[2] // 2
    row_count = batch_size * point_count
    block_count = triton.cdiv(row_count, EDGE_ROWS.value)
    result = projections.new_empty(batch_size, point_count, channel_count)
    sums = result.new_empty(block_count, 2, channel_count, dtype=torch.float32) if moments else None
    launch_kernel(
        _edge_kernel,
        block_count * triton.cdiv(channel_count, EDGE_CHANNELS.value),
        *(projections.contiguous(), neighbours, bias, result, sums),
        *(row_count, point_count, channel_count, float(slope), k),
        **EDGE_OPTIONS,
    )
    return result, None if sums is None else sums.sum(0, dtype=torch.float64)


def reduce_edges_backward(
    projections: Tensor, neighbours: Tensor, max_gradient: Tensor, sum_gradient: Tensor | None
) -> Tensor:
    """Return the gradient of `reduce_edges` with a slope of 1. It uses atomic additions."""
    (batch_size, point_count, k), channel_count = neighbours.shape, projections.shape[2] // 2
    row_count, result = batch_size * point_count, projections.new_zeros(projections.shape)
    launch_kernel(
        _edge_backward_kernel,
        triton.cdiv(row_count, EDGE_ROWS.value) * triton.cdiv(channel_count, EDGE_CHANNELS.value),
        *(projections.contiguous(), neighbours, max_gradient.contiguous(), sum_gradient, result),
        *(row_count, point_count, channel_count, k),
    )
    return result


def pool_linear(x: Tensor, weight: Tensor, bias: Tensor, slope: float) -> Tensor:
    """Return the `(B, 2, C)` float32 max and mean over points of the layer's leaky ReLU."""
    result = x.new_empty(len(x), 2, len(weight), dtype=torch.float32)
    _launch_pooling(x, weight, bias, result, None, slope)
    return result


def find_linear_argmax(x: Tensor, weight: Tensor) -> Tensor:
    """Return `(x @ weight.T).argmax(1)` for `(B, N, C)` points."""
    result = x.new_empty(len(x), len(weight), dtype=torch.long)
    _launch_pooling(x, weight, None, None, result, 1)
    return result


def _launch_pooling(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    pooled: Tensor | None,
    argmax: Tensor | None,
    slope: float,
) -> None:
    launch_kernel(
        _pooling_kernel,
        len(x) * triton.cdiv(len(weight), POOL_BLOCK),
        *(x.contiguous(), weight.contiguous(), bias, pooled, argmax, x.shape[1], float(slope)),
        *weight.shape,
        block=POOL_BLOCK,
        depth=128 // x.itemsize,
        **POOL_OPTIONS,
    )


@triton.jit
def _locate_edge_block(
    row_count: tl.int32, point_count: tl.int32, channel_count: tl.int32
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Return the block's rows, their clouds' first rows, its channels and two validity masks."""
    block_count = tl.cdiv(channel_count, EDGE_CHANNELS)
    rows = (tl.program_id(0) // block_count) * EDGE_ROWS + tl.arange(0, EDGE_ROWS)
    channels = (tl.program_id(0) % block_count) * EDGE_CHANNELS + tl.arange(0, EDGE_CHANNELS)
    has_channel = channels[None, :] < channel_count
    valid = (rows < row_count)[:, None] & has_channel
    rows = tl.minimum(rows, row_count - 1)
    first_rows = rows - rows % point_count
    return rows.to(tl.int64), first_rows.to(tl.int64), channels[None, :], has_channel, valid


@triton.jit(do_not_specialize=["row_count", "point_count"])
def _edge_kernel(
    projections: tl.tensor,
    neighbours: tl.tensor,
    bias: tl.tensor,
    result: tl.tensor,
    sums: tl.tensor,
    row_count: tl.int32,
    point_count: tl.int32,
    channel_count: tl.int32,
    slope: tl.float32,
    k: tl.constexpr,
) -> None:
    rows, first_rows, channels, has_channel, valid = _locate_edge_block(
        row_count, point_count, channel_count
    )
    centre = tl.load(projections + (2 * rows[:, None] + 1) * channel_count + channels, valid, 0)
    largest = tl.full(centre.shape, float("-inf"), centre.dtype)
    total, squares = tl.zeros(centre.shape, tl.float32), tl.zeros(centre.shape, tl.float32)
    for slot in tl.static_range(k):
        others = first_rows + tl.load(neighbours + rows * k + slot)
        other = tl.load(projections + 2 * others[:, None] * channel_count + channels, valid, 0)
        largest = tl.maximum(largest, other)
        if sums is not None:
            total += other + centre
            squares += (other + centre) * (other + centre)
    value = largest.to(tl.float32) + centre
    if bias is not None:
        value += tl.load(bias + channels, has_channel)
    value = tl.maximum(value, value * slope)
    tl.store(result + rows[:, None] * channel_count + channels, value, valid)
    if sums is not None:
        sums += tl.program_id(0) // tl.cdiv(channel_count, EDGE_CHANNELS) * 2 * channel_count
        tl.store(sums + channels, tl.sum(total, 0, keep_dims=True), has_channel)
        tl.store(sums + channel_count + channels, tl.sum(squares, 0, keep_dims=True), has_channel)


@triton.jit(do_not_specialize=["row_count", "point_count"])
def _edge_backward_kernel(
    projections: tl.tensor,
    neighbours: tl.tensor,
    max_gradient: tl.tensor,
    sum_gradient: tl.tensor,
    result: tl.tensor,
    row_count: tl.int32,
    point_count: tl.int32,
    channel_count: tl.int32,
    k: tl.constexpr,
) -> None:
    rows, first_rows, channels, has_channel, valid = _locate_edge_block(
        row_count, point_count, channel_count
    )
    centre_offsets = (2 * rows[:, None] + 1) * channel_count + channels
    gradient = tl.load(max_gradient + rows[:, None] * channel_count + channels, valid, 0)
    centre_gradient = gradient
    if sum_gradient is not None:
        linear_term = tl.load(sum_gradient + channels, has_channel)
        square_term = 2 * tl.load(sum_gradient + channel_count + channels, has_channel)
        linear_term += square_term * tl.load(projections + centre_offsets, valid, 0)
    largest = tl.full(gradient.shape, float("-inf"), tl.float32)
    argmax = tl.zeros(gradient.shape, tl.int32)
    for slot in range(k):
        index = tl.load(neighbours + rows * k + slot)[:, None]
        offsets = 2 * (first_rows[:, None] + index) * channel_count + channels
        other = tl.load(projections + offsets, valid, 0)
        argmax = tl.where(other > largest, index.to(tl.int32), argmax)
        largest = tl.maximum(largest, other)
        if sum_gradient is not None:
            edge_gradient = linear_term + square_term * other
            tl.atomic_add(result + offsets, edge_gradient, valid, sem="relaxed")
            centre_gradient += edge_gradient
    offsets = 2 * (first_rows[:, None] + argmax) * channel_count + channels
    tl.atomic_add(result + offsets, gradient, valid, sem="relaxed")
    tl.store(result + centre_offsets, centre_gradient, valid)


@triton.jit(do_not_specialize=["point_count"])
def _pooling_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    pooled: tl.tensor,
    argmax: tl.tensor,
    point_count: tl.int32,
    slope: tl.float32,
    output_count: tl.constexpr,
    input_count: tl.constexpr,
    block: tl.constexpr,
    depth: tl.constexpr,
) -> None:
    """One program reduces a block of output channels over all points of one cloud."""
    block_count = tl.cdiv(output_count, block)
    cloud = (tl.program_id(0) // block_count).to(tl.int64)
    outputs = (tl.program_id(0) % block_count) * block + tl.arange(0, block)
    valid = outputs < output_count
    x += cloud * point_count * input_count
    weight_rows = weight + tl.minimum(outputs, output_count - 1)[:, None] * input_count
    largest, total = tl.full((block,), float("-inf"), tl.float32), tl.zeros((block,), tl.float32)
    largest_index = tl.zeros((block,), tl.int32)
    for start in range(0, point_count, block):
        points = start + tl.arange(0, block)[None, :]
        x_rows = x + tl.minimum(points, point_count - 1) * input_count
        value = tl.zeros((block, block), tl.float32)
        for offset in range(0, input_count, depth):
            inputs = offset + tl.arange(0, depth)
            left = tl.load(weight_rows + inputs[None, :], inputs[None, :] < input_count, 0)
            right = tl.load(x_rows + inputs[:, None], inputs[:, None] < input_count, 0)
            value = tl.dot(left, right, value, input_precision="tf32x3")
        if argmax is None:
            value += tl.load(bias + outputs, valid)[:, None]
            value = tl.maximum(value, value * slope)
            largest = tl.maximum(largest, tl.max(value, 1))
            total += tl.sum(tl.where(points < point_count, value, 0), 1)
        else:
            block_max, index = tl.max(value, 1, return_indices=True)
            largest_index = tl.where(block_max > largest, start + index, largest_index)
            largest = tl.maximum(largest, block_max)
    if argmax is None:
        tl.store(pooled + 2 * cloud * output_count + outputs, largest, valid)
        tl.store(pooled + (2 * cloud + 1) * output_count + outputs, total / point_count, valid)
    else:
        largest_index = tl.minimum(largest_index, point_count - 1)
        tl.store(argmax + cloud * output_count + outputs, largest_index, valid)
