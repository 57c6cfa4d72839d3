"""Select the k smallest of a row of distances in a few vector passes, without sorting.

Rows are int32 views of non-negative float32 values, which have the same order. They are padded
with `MAX_BITS` to a multiple of 64.
"""

import numpy as np

from pointlens.utils.kernels import compile_kernel, compile_nonallocating_kernel
from pointlens.utils.simd import (
    LANES,
    broadcast,
    copy_transposed,
    count_bits,
    find_bit,
    load,
    minimum,
    store,
)

MAX_BITS = np.int32(2**31 - 1)
EXPONENT_UNIT = 2**23  # adding this to a float32's bits doubles it
ONE = np.uint64(1)
MAX_FILTERED_K = 40
"""For a larger k, the minima of 64 lanes exclude too few points."""
MAX_WINDOW_SIZE = 2**21  # inner products held at once: 8 MB stay in the last-level cache
UNROLLED_BITS = 4  # the typical number of candidates in a word


@compile_kernel
def allocate_row(count: int) -> np.ndarray:
    return np.full((count + 63) // 64 * 64, MAX_BITS, np.int32)


@compile_nonallocating_kernel
def fill_distances(columns: np.ndarray, x: float, y: float, z: float, row: np.ndarray) -> None:
    """Write the squared distances from (x, y, z) to the `(3, N)` points to `row`."""
    xs, ys, zs, distances = columns[0], columns[1], columns[2], row.view(np.float32)
    for j in range(len(xs)):
        dx, dy, dz = xs[j] - x, ys[j] - y, zs[j] - z
        distances[j] = dx * dx + dy * dy + dz * dz


@compile_nonallocating_kernel
def _partition(row: np.ndarray, limit: np.int32) -> tuple[np.int32, np.int32, np.int32]:
    """Return the count of values up to `limit`, their maximum, and the minimum of the rest."""
    count, below, above = np.int32(0), np.int32(-MAX_BITS), MAX_BITS
    for j in range(len(row)):
        value = row[j]
        within = value <= limit
        count = np.int32(count + np.int32(within))
        below = max(below, value if within else np.int32(-MAX_BITS))
        above = min(above, MAX_BITS if within else value)
    return count, below, above


@compile_nonallocating_kernel
def select_smallest(row: np.ndarray, k: int, guess: int, bits: np.ndarray) -> int:
    """Set the bits of the k smallest values, and return the k-th: the next row's `guess`."""
    low, high = -np.int64(MAX_BITS), np.int64(MAX_BITS)  # the k-th value lies within these
    count_below, count_through, limit = np.int64(0), np.int64(0), np.int64(guess)
    step = 0.5 * EXPONENT_UNIT
    while low < high and count_through != k:
        count, below, above = _partition(row, np.int32(min(max(limit, low), high - 1)))
        if count >= k:
            high, count_through = np.int64(below), np.int64(count)
        else:
            low, count_below = np.int64(above), np.int64(count)
        if count_through and low > -MAX_BITS:
            fraction = min(max((k - count_below) / (count_through - count_below), 0.125), 0.875)
            limit = low + np.int64(fraction * (high - low))
        else:
            # On a surface the count grows about as the squared distance does.
            step *= 2
            limit = (high if count_through else low) + np.int64(
                step * 2 * (k - count) / (k + count)
            )
    if count_through == k:
        for word in range(len(bits)):
            bits[word] = load(row, word * 64) <= high
        return int(high)
    tie_count = k - count_below  # ties for the k-th value go to the lowest indices
    for word in range(len(bits)):
        bits[word] = load(row, word * 64) <= high - 1
        tied = load(row, word * 64) == high
        while tied and tie_count:
            remaining = tied & (tied - ONE)
            bits[word] |= tied ^ remaining
            tied, tie_count = remaining, tie_count - 1
    return int(high)


@compile_nonallocating_kernel
def list_bits(bits: np.ndarray, indices: np.ndarray) -> int:
    """Write the positions of the set bits to `indices`, and return how many there are."""
    count = np.uint64(0)
    for word in range(len(bits)):
        remaining = bits[word]
        while remaining:
            indices[count] = word * 64 + np.int64(find_bit(remaining))
            count += ONE
            remaining &= remaining - ONE
    return int(count)


@compile_nonallocating_kernel
def _filter_candidates(row: np.ndarray, k: int, guess: int, indices: np.ndarray) -> tuple[int, int]:
    """List the indices of slightly more than k smallest values. Return their count and bound.

    A bound on k lane minima also bounds k values. The count is 0 if `guess` is too low.
    """
    minima = load(row, 0)
    for start in range(LANES, len(row), LANES):
        minima = minimum(minima, load(row, start))
    bound = min(guess + 4 * EXPONENT_UNIT, int(MAX_BITS) - 1)
    if count_bits(minima <= bound) < k:
        return 0, 0
    for iteration in range(6):
        step = 4 * EXPONENT_UNIT >> iteration
        bound -= step * (count_bits(minima <= bound - step) >= k)
    count = 0
    for start in range(0, len(row), LANES):
        remaining = load(row, start) <= bound
        end = count + count_bits(remaining)
        # Writing past the last bit costs less than a branch that cannot be predicted.
        while True:
            for slot in range(UNROLLED_BITS):
                indices[np.uint64(count + slot)] = start + np.int64(find_bit(remaining))
                remaining &= remaining - ONE
            count += UNROLLED_BITS
            if not remaining:
                break
        count = end
    return count, bound


@compile_nonallocating_kernel
def _list_smallest(
    row: np.ndarray, guess: int, bits: np.ndarray, scratch: np.ndarray, out: np.ndarray
) -> int:
    """Fill `out` with the indices of the smallest values, and return the next row's `guess`."""
    k, candidates, indices = len(out), scratch[:LANES], scratch[LANES:]
    count, bound = _filter_candidates(row, k, guess, indices) if k <= MAX_FILTERED_K else (0, 0)
    if 0 < count <= LANES:
        store(candidates, 0, broadcast(MAX_BITS))
        for slot in range(count):
            candidates[slot] = row[np.uint64(indices[slot])]
        values, limit, step = load(candidates, 0), bound, EXPONENT_UNIT
        while step and count != k:
            new_count = count_bits(values <= limit - step)
            limit -= step * (new_count >= k)
            count, step = count + (new_count - count) * (new_count >= k), step >> 1
        if count == k:
            remaining = values <= limit
            for slot in range(k):
                out[slot] = indices[find_bit(remaining)]
                remaining &= remaining - ONE
            return bound
    guess = select_smallest(row, k, guess, bits)
    list_bits(bits, out)
    return guess


@compile_kernel
def find_knn_3d(queries: np.ndarray, points: np.ndarray, out: np.ndarray) -> None:
    columns, row = np.ascontiguousarray(points.T), allocate_row(len(points))
    bits, guess = np.empty(len(row) // 64, np.uint64), 0
    scratch = np.empty(len(row) + 2 * LANES, np.int32)
    for i in range(len(queries)):
        fill_distances(columns, queries[i, 0], queries[i, 1], queries[i, 2], row)
        guess = _list_smallest(row, guess, bits, scratch, out[i])


@compile_kernel
def compute_squared_norms(points: np.ndarray) -> np.ndarray:
    norms = np.empty(len(points), np.float32)
    for i in range(len(points)):
        total = np.float32(0)
        for c in range(points.shape[1]):
            total += np.float32(points[i, c]) * np.float32(points[i, c])
        norms[i] = total
    return norms


@compile_kernel
def allocate_products(point_count: int, is_symmetric: bool) -> np.ndarray:
    """Return a window of rows of inner products. Query i uses row `i % len(window)`."""
    block_count = -(-point_count // LANES)
    width = block_count * LANES + 16  # rows a power of two apart would conflict in the cache
    fitting = max(MAX_WINDOW_SIZE // (LANES * width), 1)
    return np.empty((LANES * min(fitting, block_count if is_symmetric else 1), width), np.float32)


@compile_kernel
def find_knn_from_products(
    window: np.ndarray, start: int, query_norms: np.ndarray, norms: np.ndarray, out: np.ndarray
) -> None:
    """Select the neighbours of the 64 queries from `start`, given their rows in `window`.

    Their products with the window's earlier queries need not be there: those are symmetric.
    """
    offset, width = start % len(window), window.shape[1]
    for j in range(0, offset, 8):
        for i in range(offset, offset + LANES, 8):
            copy_transposed(window, j * width + i + start - offset, i * width + j + start - offset)
    row = allocate_row(len(norms))
    distances = row.view(np.float32)
    bits, guess = np.empty(len(row) // 64, np.uint64), 0
    scratch = np.empty(len(row) + 2 * LANES, np.int32)
    for i in range(start, min(start + LANES, len(out))):
        row_products, query_norm = window[i - start + offset], query_norms[i]
        for j in range(len(norms)):
            distances[j] = abs(norms[j] - np.float32(2) * row_products[j] + query_norm)
        guess = _list_smallest(row, guess, bits, scratch, out[i])


@compile_kernel
def sample_farthest(points: np.ndarray, start: int, out: np.ndarray) -> None:
    columns, row = np.ascontiguousarray(points.T), allocate_row(len(points))
    distances = np.full(len(row), -1, np.int32)
    distances[: len(points)] = MAX_BITS
    for i in range(len(out)):
        out[i] = start
        fill_distances(columns, points[start, 0], points[start, 1], points[start, 2], row)
        largest = np.int32(-1)
        for j in range(len(row)):
            distances[j] = min(distances[j], row[j])
            largest = max(largest, distances[j])
        for word in range(len(row) // 64):
            matches = load(distances, word * 64) == largest
            if matches:
                start = min(word * 64 + int(np.int64(find_bit(matches))), len(points) - 1)
                break
