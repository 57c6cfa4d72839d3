"""Matrix products in 16-bit integers, which with AVX2 are twice as fast as in float32.

Unlike int8, they keep that speed on narrow layers, and are precise enough to rank neighbours.
"""

from typing import NamedTuple

import numpy as np

from point_geometry.search.kernels import (
    allocate_products,
    compute_squared_norms,
    find_knn_from_products,
)
from pointlens.utils.kernels import compile_kernel, compile_nonallocating_kernel
from pointlens.utils.simd import LANES, add_pair_products, broadcast, load, store, to_float

MAX_NORM = 32_000
"""Of a quantised row. Its elements then fit in int16, and inner products of rows in int32."""
PANEL_DEPTH = 64  # pairs of inputs: 16 kB of a panel stay in the L1 cache


class Quantised(NamedTuple):
    """A matrix that is approximately `scale * levels`. Each int32 holds two int16 levels."""

    pairs: np.ndarray
    scale: float


@compile_kernel
def quantise(values: np.ndarray) -> Quantised:
    """Quantise `(N, C)` float32 values with one scale. C must be even."""
    scale = max(np.sqrt(compute_squared_norms(values).max()) / MAX_NORM, 1e-30)
    levels, factor = np.empty(values.shape, np.int16), np.float32(1 / scale)
    flat_values, flat_levels = values.ravel(), levels.ravel()
    for i in range(len(flat_values)):
        flat_levels[i] = np.int32(np.rint(flat_values[i] * factor))
    return Quantised(levels.view(np.int32), scale)


@compile_kernel
def pack_panels(weight: Quantised) -> Quantised:
    """Transpose `weight` in panels of 64 rows, padded with zeros, as `multiply` expects it."""
    row_count, depth = weight.pairs.shape
    panels = np.zeros((-(-row_count // LANES), depth, LANES), np.int32)
    for row in range(row_count):
        panel, lane = panels[row // LANES], row % LANES
        for c in range(depth):
            panel[c, lane] = weight.pairs[row, c]
    return Quantised(panels, weight.scale)


@compile_kernel
def multiply(x: Quantised, weight: Quantised) -> np.ndarray:
    """Return `x @ weight.T` in float32, for a packed `weight`, including its padding."""
    result = np.empty((len(x.pairs), len(weight.pairs) * LANES), np.float32)
    for panel in range(len(weight.pairs)):
        _multiply_panel(x.pairs, weight.pairs, panel, np.float32(x.scale * weight.scale), result)
    return result


@compile_kernel
def find_knn(points: Quantised, k: int) -> np.ndarray:
    """Return the `(N, k)` indices of each point's nearest neighbours, itself included."""
    panels, result = pack_panels(points).pairs, np.empty((len(points.pairs), k), np.int64)
    norms = compute_squared_norms(points.pairs.view(np.int16))
    window = allocate_products(len(result), True)
    for start in range(0, len(result), LANES):
        queries, offset = points.pairs[start : start + LANES], start % len(window)
        for panel in range(len(panels)):
            if not start - offset <= panel * LANES < start:
                _multiply_panel(queries, panels, panel, np.float32(1), window[offset:])
        find_knn_from_products(window, start, norms, norms, result)
    return result


@compile_nonallocating_kernel
def _multiply_panel(
    x: np.ndarray, panels: np.ndarray, panel: int, scale: np.float32, out: np.ndarray
) -> None:
    depth = x.shape[1]
    for start in range(0, depth, PANEL_DEPTH):
        first = (panel * depth + start) * LANES
        for i in range(len(x)):
            pairs, total = x[i, start : start + PANEL_DEPTH], broadcast(np.int32(0))
            for c in range(len(pairs)):
                total = add_pair_products(total, load(panels, first + c * LANES), pairs[c])
            offset, partial = i * out.shape[1] + panel * LANES, to_float(total) * scale
            store(out, offset, partial + load(out, offset) if start else partial)
