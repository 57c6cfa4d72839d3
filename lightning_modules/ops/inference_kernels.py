"""CPU kernels for layers with constant weights. Channel counts must be multiples of 64."""

import numpy as np

from pointlens.utils.kernels import compile_kernel, compile_nonallocating_kernel
from pointlens.utils.simd import LANES, broadcast, count_bits, find_bit, load, maximum, store

ONE, ZERO = np.uint64(1), np.float32(0)
SEARCH_WINDOW = 2**10
"""How many preceding points are searched for one with similar active channels."""


@compile_kernel
def pool_activations(
    values: np.ndarray, bias: np.ndarray, slope: np.float32, out: np.ndarray
) -> None:
    """Write the max and mean over rows of `leaky_relu(values + bias)` to the `(2, C)` `out`."""
    largest, total = out[0], out[1]
    largest[:], total[:] = -3e38, 0
    for i in range(len(values)):
        row = values[i]
        for c in range(len(row)):
            value = row[c] + bias[c]
            value = max(value, slope * value)
            largest[c] = max(largest[c], value)
            total[c] += value
    total /= np.float32(len(values))


@compile_nonallocating_kernel
def _find_similar_row(first: np.ndarray, second: np.ndarray, i: int) -> int:
    """Return the earlier row whose two words have the smallest Hamming distance to row i's."""
    best, earliest = np.int32(2**30), max(i - SEARCH_WINDOW, 0)
    first_words, second_words, current = (
        first[earliest:i],
        second[earliest:i],
        (first[i], second[i]),
    )
    for j in range(len(first_words)):
        distance = count_bits(first_words[j] ^ current[0]) + count_bits(
            second_words[j] ^ current[1]
        )
        best = min(best, np.int32(distance * SEARCH_WINDOW + j))
    return earliest + int(best) % SEARCH_WINDOW


@compile_kernel
def sum_active_rows(
    values: np.ndarray, bias: np.ndarray, scales: np.ndarray, weight: np.ndarray, out: np.ndarray
) -> None:
    """Compute `out[1:] = out[0] + ((values + bias > 0) * scales) @ weight`.

    Nearby points activate similar channels, so each row starts from an earlier one, and adds or
    subtracts only the channels in which they differ.
    """
    (count, channels), inputs = values.shape, weight.shape[1]
    active = np.zeros((channels // LANES, count + 1), np.uint64)
    for i in range(count):
        for word in range(len(active)):
            current = load(values, i * channels + word * LANES) + load(bias, word * LANES)
            active[word, i + 1] = current > 0
    origins, ends = np.zeros(count + 1, np.int64), np.zeros(count + 1, np.int64)
    for i in range(1, count + 1):
        origins[i], ends[i] = _find_similar_row(active[0], active[-1], i), ends[i - 1]
        for word in range(len(active)):
            ends[i] += count_bits(active[word, i] ^ active[word, origins[i]])
    changed, factors = np.empty(ends[-1], np.int32), np.empty(ends[-1], np.float32)
    slot = 0
    for i in range(1, count + 1):
        for word in range(len(active)):
            remaining = active[word, i] ^ active[word, origins[i]]
            while remaining:
                bit = find_bit(remaining)
                channel, is_active = word * LANES + np.int64(bit), (active[word, i] >> bit) & ONE
                changed[slot], factors[slot] = channel, scales[channel] * (2.0 * is_active - 1)
                slot, remaining = slot + 1, remaining & (remaining - ONE)
    block = np.empty((channels, LANES), np.float32)
    for start in range(0, inputs, LANES):
        for c in range(channels):
            store(block, c * LANES, load(weight, c * inputs + start))
        for i in range(1, count + 1):
            total = load(out, origins[i] * inputs + start)
            for slot in range(np.uint64(ends[i - 1]), np.uint64(ends[i])):
                total = total + load(block, changed[slot] * LANES) * factors[slot]
            store(out, i * inputs + start, total)


@compile_kernel
def sum_weighted(
    values: np.ndarray, bias: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Compute `weights.mT @ relu(values + bias)` for each group, overwriting `values`."""
    groups, members, channels = values.shape
    for group in range(groups):
        for start in range(0, channels, LANES):
            first = group * members * channels + start
            for offset in range(first, first + members * channels, channels):
                store(values, offset, maximum(load(values, offset) + load(bias, start), 0))
            for w in range(weights.shape[2]):
                total = broadcast(ZERO)
                for m in range(members):
                    total = total + load(values, first + m * channels) * weights[group, m, w]
                store(out, (group * weights.shape[2] + w) * channels + start, total)
