"""Triton kernels for k-NN search and farthest-point sampling.

Point counts are run-time arguments, so clouds of any size share one compiled kernel.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointlens.utils.compute import launch_kernel

MIN_SAMPLING_BLOCK = 2**10
"""Each block size is compiled separately, so all smaller clouds share this one."""
QUERY_BLOCK = 64
KNN_OPTIONS = {"num_warps": 4, "num_stages": 2}
TILE = tl.constexpr(32)
MAX_KEY = tl.constexpr(2**31 - 1)


def find_knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
    """Return `(B, Q, k)` neighbour indices without storing the distance matrix.

    The low bits of each float32 distance are replaced by its tile number, which leaves 18 bits
    of mantissa at 1024 points. Equal keys go to the lower index.
    """
    (batch_size, query_count, channel_count), point_count = queries.shape, points.shape[1]
    query_norms = _compute_squared_norms(queries)
    point_norms = query_norms if points is queries else _compute_squared_norms(points)
    result = queries.new_empty(batch_size, query_count, k, dtype=torch.long)
    block = QUERY_BLOCK // 2 if channel_count == 3 else QUERY_BLOCK  # limited by registers
    launch_kernel(
        _knn_kernel,
        batch_size * triton.cdiv(query_count, block),
        *(queries.contiguous(), points.contiguous(), query_norms, point_norms, result),
        *(query_count, point_count, k),
        tile_mask=triton.next_power_of_2(triton.cdiv(point_count, TILE.value)) - 1,
        channel_count=channel_count,
        padded_count=max(triton.next_power_of_2(channel_count), 16),
        block=block,
        **KNN_OPTIONS,
    )
    return result


def sample_farthest_points(points: Tensor, count: int, start: Tensor) -> Tensor:
    """Return `(B, count)` indices. Each cloud stays in the registers of one thread block."""
    batch_size, point_count, _ = points.shape
    result = points.new_empty(batch_size, count, dtype=torch.long)
    block = max(triton.next_power_of_2(point_count), MIN_SAMPLING_BLOCK)
    launch_kernel(
        _farthest_kernel,
        batch_size,
        *(points.contiguous(), start.contiguous(), result, point_count, count, block),
        num_warps=min(block // 256, 32),
    )
    return result


def _compute_squared_norms(x: Tensor) -> Tensor | None:
    """Return None for 3-D points, whose distances are computed from differences."""
    if x.shape[2] == 3:
        return None
    return torch.linalg.vector_norm(x.detach(), dim=2, dtype=torch.float32).square_().contiguous()


@triton.jit
def _sort_pair(a: tl.tensor, b: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    return tl.minimum(a, b), tl.maximum(a, b)


@triton.jit(do_not_specialize=["query_count", "point_count", "k", "tile_mask"])
def _knn_kernel(
    queries: tl.tensor,
    points: tl.tensor,
    query_norms: tl.tensor,
    point_norms: tl.tensor,
    result: tl.tensor,
    query_count: tl.int32,
    point_count: tl.int32,
    k: tl.int32,
    tile_mask: tl.int32,
    channel_count: tl.constexpr,
    padded_count: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Scan the points in tiles. Each tile column keeps its six smallest keys in registers."""
    block_count = tl.cdiv(query_count, block)
    cloud = (tl.program_id(0) // block_count).to(tl.int64)
    query_index = (tl.program_id(0) % block_count) * block + tl.arange(0, block)
    rows = cloud * query_count + tl.minimum(query_index, query_count - 1)
    queries += rows * channel_count
    points += cloud * point_count * channel_count
    if channel_count == 3:
        x = tl.load(queries).to(tl.float32)[:, None]
        y = tl.load(queries + 1).to(tl.float32)[:, None]
        z = tl.load(queries + 2).to(tl.float32)[:, None]
    else:
        channels = tl.arange(0, padded_count)
        has_channel = channels < channel_count
        query = tl.load(queries[:, None] + channels[None, :], has_channel[None, :], 0)
        query_norm = tl.load(query_norms + rows)[:, None]
        point_norms += cloud * point_count

    columns = tl.arange(0, TILE)[None, :]
    last_key, last_column = tl.full((block,), -1, tl.int32), tl.full((block,), TILE, tl.int32)
    written_count = 0
    while written_count < k:
        written_key = last_key[:, None] - (columns > last_column[:, None]).to(tl.int32)
        s0 = tl.full((block, TILE), MAX_KEY, tl.int32)
        s1, s2, s3, s4, s5 = s0, s0, s0, s0, s0
        for tile in range(tl.cdiv(point_count, TILE)):
            index = tile * TILE + tl.arange(0, TILE)
            others, valid = points + index * channel_count, index < point_count
            if channel_count == 3:
                dx = x - tl.load(others, valid, float("inf"))[None, :]
                dy = y - tl.load(others + 1, valid, 0)[None, :]
                dz = z - tl.load(others + 2, valid, 0)[None, :]
                distance = dx * dx + dy * dy + dz * dz
            else:
                mask = valid[None, :] & has_channel[:, None]
                other = tl.load(others[None, :] + channels[:, None], mask, 0)
                distance = query_norm + tl.load(point_norms + index, valid, float("inf"))[None, :]
                distance -= 2 * tl.dot(query, other, input_precision="tf32x3")
            key = (distance.to(tl.int32, bitcast=True) & (MAX_KEY - tile_mask)) | tile
            key = tl.where(key > written_key, key, MAX_KEY)
            s0, key = _sort_pair(s0, key)
            s1, key = _sort_pair(s1, key)
            s2, key = _sort_pair(s2, key)
            s3, key = _sort_pair(s3, key)
            s4, key = _sort_pair(s4, key)
            s5 = tl.minimum(s5, key)

        # Every discarded key exceeds `bound`. If too few keys are within it, the scan repeats.
        bound = tl.min(s5, 1)[:, None]
        certain = (s0 <= bound).to(tl.int32) + (s1 <= bound) + (s2 <= bound)
        certain = certain + (s3 <= bound) + (s4 <= bound) + (s5 <= bound)
        end = tl.minimum(written_count + tl.min(tl.sum(certain, 1), 0), k)
        for slot in range(written_count, end):
            last_key = tl.min(s0, 1)
            last_column = tl.min(tl.where(s0 == last_key[:, None], columns, TILE), 1)
            pop = columns == last_column[:, None]
            s0, s1, s2 = tl.where(pop, s1, s0), tl.where(pop, s2, s1), tl.where(pop, s3, s2)
            s3, s4, s5 = tl.where(pop, s4, s3), tl.where(pop, s5, s4), tl.where(pop, MAX_KEY, s5)
            # Padding can outrank a NaN distance, and the index must stay in range even then.
            neighbour = tl.minimum((last_key & tile_mask) * TILE + last_column, point_count - 1)
            tl.store(result + rows * k + slot, neighbour, query_index < query_count)
        written_count = end


@triton.jit(do_not_specialize=["point_count", "count"])
def _farthest_kernel(
    points: tl.tensor,
    starts: tl.tensor,
    result: tl.tensor,
    point_count: tl.int32,
    count: tl.int32,
    block: tl.constexpr,
) -> None:
    cloud, rows = tl.program_id(0).to(tl.int64), tl.arange(0, block)
    points += cloud * point_count * 3
    valid = rows < point_count
    x = tl.load(points + 3 * rows, valid, 0)
    y = tl.load(points + 3 * rows + 1, valid, 0)
    z = tl.load(points + 3 * rows + 2, valid, 0)
    distances = tl.where(valid, float("inf"), -1.0)
    last = tl.load(starts + cloud).to(tl.int32)
    for step in range(count):
        tl.store(result + cloud * count + step, last)
        dx = x - tl.load(points + 3 * last)
        dy = y - tl.load(points + 3 * last + 1)
        dz = z - tl.load(points + 3 * last + 2)
        distances = tl.minimum(distances, dx * dx + dy * dy + dz * dz)
        last = tl.minimum(tl.argmax(distances, 0), point_count - 1)
