"""CPU kernels for one cloud's edges.

An edge is `projections[j, :C] + projections[i, C:]`, where j is a neighbour of i.
"""

from typing import Any

import numpy as np

from pointlens.utils.kernels import compile_kernel, compile_nonallocating_kernel
from pointlens.utils.simd import LANES, broadcast, load, maximum, select, store


@compile_nonallocating_kernel
def _copy_columns(values: np.ndarray, start: int, width: int, block: np.ndarray) -> None:
    """Copy `width` columns to a narrow `block`, whose rows do not conflict in the cache."""
    for i in range(len(values)):
        if width == LANES:
            store(block, i * LANES, load(values, i * values.shape[1] + start))
        else:
            for c in range(width):
                block[i, c] = values[i, start + c]


@compile_nonallocating_kernel
def _reduce_max(block: np.ndarray, rows: np.ndarray) -> Any:
    largest = load(block, rows[0] * LANES)
    for slot in range(1, len(rows)):
        largest = maximum(largest, load(block, rows[slot] * LANES))
    return largest


@compile_nonallocating_kernel
def _find_argmax(block: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Write to `out`, for each column, the first of `rows` that holds its maximum."""
    largest, argmax = _reduce_max(block, rows), broadcast(np.int32(rows[0]))
    for slot in range(len(rows) - 1, -1, -1):
        row = rows[slot]
        argmax = select(load(block, row * LANES) == largest, broadcast(np.int32(row)), argmax)
    store(out, 0, argmax)


@compile_kernel
def gather_max(values: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Compute `out[i] = values[rows[i], :C].max(0)`."""
    channel_count = out.shape[1]
    block, largest = np.zeros((len(values), LANES), np.float32), np.empty(LANES, np.float32)
    for start in range(0, channel_count, LANES):
        width = min(channel_count - start, LANES)
        _copy_columns(values, start, width, block)
        for i in range(len(out)):
            if width == LANES:
                store(out, i * channel_count + start, _reduce_max(block, rows[i]))
            else:
                store(largest, 0, _reduce_max(block, rows[i]))
                for c in range(width):
                    out[i, start + c] = largest[c]


@compile_kernel
def pool_edges(
    projections: np.ndarray,
    neighbours: np.ndarray,
    bias: np.ndarray,
    slope: np.float32,
    out: np.ndarray,
) -> None:
    """Write the leaky ReLU of each point's largest edge plus `bias` to `out`."""
    channel_count = out.shape[1]
    gather_max(projections, neighbours, out)
    for i in range(len(out)):
        row, centre = out[i], projections[i, channel_count:]
        for c in range(channel_count):
            value = row[c] + centre[c] + bias[c]
            row[c] = max(value, slope * value)


@compile_kernel
def pool_edges_backward(
    projections: np.ndarray, neighbours: np.ndarray, gradient: np.ndarray, out: np.ndarray
) -> None:
    """Assume a slope of 1. Recomputing the argmax is faster than storing it."""
    count, channel_count = gradient.shape
    block, sums = np.zeros((count, LANES), np.float32), np.zeros((count, LANES), np.float32)
    argmax = np.empty(LANES, np.int32)
    for start in range(0, channel_count, LANES):
        width = min(channel_count - start, LANES)
        _copy_columns(projections, start, width, block)
        for i in range(count):
            _find_argmax(block, neighbours[i], argmax)
            row_gradient = gradient[i, start:]
            for c in range(width):
                sums[np.uint32(argmax[c]), c] += row_gradient[c]
        for i in range(count):
            row_gradient = gradient[i, start:]
            neighbour_out, centre_out = out[i, start:], out[i, channel_count + start :]
            for c in range(width):
                neighbour_out[c], centre_out[c] = sums[i, c], row_gradient[c]
            store(sums, i * LANES, broadcast(np.float32(0)))


@compile_kernel
def sum_edges(projections: np.ndarray, neighbours: np.ndarray, sums: np.ndarray) -> None:
    """Add the edges to `sums[0]` and their squares to `sums[1]`."""
    channel_count = sums.shape[1]
    total, squares = np.empty(channel_count, np.float32), np.empty(channel_count, np.float32)
    for i in range(len(neighbours)):
        centre = projections[i, channel_count:]
        total[:], squares[:] = 0, 0
        for j in neighbours[i]:
            other = projections[j]
            for c in range(channel_count):
                edge = other[c] + centre[c]
                total[c] += edge
                squares[c] += edge * edge
        for c in range(channel_count):
            sums[0, c] += total[c]
            sums[1, c] += squares[c]


@compile_kernel
def sum_edges_backward(
    projections: np.ndarray, neighbours: np.ndarray, gradient: np.ndarray, out: np.ndarray
) -> None:
    channel_count = gradient.shape[1]
    constant, slope = gradient[0], np.float32(2) * gradient[1]
    for i in range(len(neighbours)):
        centre, centre_out = projections[i, channel_count:], out[i, channel_count:]
        for j in neighbours[i]:
            other, neighbour_out = projections[j], out[j]
            for c in range(channel_count):
                term = constant[c] + slope[c] * (other[c] + centre[c])
                neighbour_out[c] += term
                centre_out[c] += term
