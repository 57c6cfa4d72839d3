"""CPU kernels for pooling over points. Each handles one cloud."""

import numpy as np

from pointlens.utils.kernels import compile_kernel


@compile_kernel
def update_argmax(
    values: np.ndarray, magnitude_mask: int, first_row: int, best: np.ndarray, argmax: np.ndarray
) -> None:
    """Update the column-wise argmax with a float32 or bfloat16 block viewed as integers."""
    for i in range(len(values)):
        row_values, row = values[i], np.int32(first_row + i)
        for c in range(len(row_values)):
            value = np.int32(row_values[c])
            key = np.int32(value ^ magnitude_mask) if value < 0 else value
            is_larger = key > best[c]
            argmax[c] = row if is_larger else argmax[c]
            best[c] = max(key, best[c])


@compile_kernel
def multiply_argmax_rows(
    x: np.ndarray, weight: np.ndarray, argmax: np.ndarray, out: np.ndarray
) -> None:
    """Compute `out[c] = x[argmax[c]] @ weight[c]`."""
    for c in range(len(argmax)):
        point, channel, total = x[argmax[c]], weight[c], np.float32(0)
        for j in range(len(point)):
            total += point[j] * channel[j]
        out[c] = total


@compile_kernel
def add_scaled_rows(
    target: np.ndarray,
    target_rows: np.ndarray,
    source: np.ndarray,
    source_rows: np.ndarray,
    scales: np.ndarray,
) -> None:
    """Compute `target[target_rows[c]] += scales[c] * source[source_rows[c]]` for every c."""
    for c in range(len(scales)):
        if scales[c] != 0:
            destination, row, scale = target[target_rows[c]], source[source_rows[c]], scales[c]
            for j in range(len(row)):
                destination[j] += scale * row[j]
