"""Triton kernels for one half-step of the curvature flow on clouds of up to 1024 points.

A set of points is a bit set of 32 words. Point i is bit `i // 32` of word `i % 32`.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointlens.utils.compute import launch_kernel

ROWS, WORDS = tl.constexpr(16), tl.constexpr(32)


def apply_half_step(points: Tensor, neighbours: Tensor, rate: float, squaring_count: int) -> Tensor:
    """Move `(B, N, 3)` points relative to the principal axes of their two-rings.

    `neighbours` holds the `(B, N, k)` one-rings, each with the point itself.
    """
    batch_size, point_count, k = neighbours.shape
    program_count = batch_size * triton.cdiv(point_count, ROWS.value)
    rings = points.new_empty(batch_size, point_count, WORDS.value, dtype=torch.int32)
    result = points.new_empty(points.shape)
    launch_kernel(_ring_kernel, program_count, neighbours, rings, point_count, k)
    launch_kernel(
        _half_step_kernel,
        program_count,
        *(points.contiguous(), neighbours, rings, result, point_count, k),
        *(float(rate), squaring_count),
    )
    return result


@triton.jit
def _locate_block(point_count: tl.int32) -> tuple[tl.tensor, tl.tensor]:
    """Return the cloud's first row and the block's point indices, clamped to the cloud."""
    block_count = tl.cdiv(point_count, ROWS)
    index = (tl.program_id(0) % block_count) * ROWS + tl.arange(0, ROWS)
    first_row = (tl.program_id(0) // block_count).to(tl.int64) * point_count
    return first_row, tl.minimum(index, point_count - 1)


@triton.jit
def _encode_point(index: tl.tensor) -> tl.tensor:
    """Return the bit sets that hold only the points `index`."""
    is_word = (index % WORDS)[:, None] == tl.arange(0, WORDS)[None, :]
    return tl.where(is_word, (1 << (index // WORDS))[:, None], 0)


@triton.jit(do_not_specialize=["point_count", "k"])
def _ring_kernel(
    neighbours: tl.tensor, rings: tl.tensor, point_count: tl.int32, k: tl.int32
) -> None:
    first_row, index = _locate_block(point_count)
    rows, ring = first_row + index, tl.zeros((ROWS, WORDS), tl.int32)
    for slot in range(k):
        ring |= _encode_point(tl.load(neighbours + rows * k + slot).to(tl.int32))
    tl.store(rings + rows[:, None] * WORDS + tl.arange(0, WORDS)[None, :], ring)


@triton.jit(do_not_specialize=["point_count", "k"])
def _half_step_kernel(
    points: tl.tensor,
    neighbours: tl.tensor,
    rings: tl.tensor,
    result: tl.tensor,
    point_count: tl.int32,
    k: tl.int32,
    rate: tl.float32,
    squaring_count: tl.constexpr,
) -> None:
    first_row, index = _locate_block(point_count)
    rows, words = first_row + index, tl.arange(0, WORDS)
    members = tl.zeros((ROWS, WORDS), tl.int32)
    for slot in range(k):
        others = first_row + tl.load(neighbours + rows * k + slot)
        members |= tl.load(rings + others[:, None] * WORDS + words[None, :])
    members &= ~_encode_point(index)

    px = tl.load(points + 3 * rows)
    py = tl.load(points + 3 * rows + 1)
    pz = tl.load(points + 3 * rows + 2)
    count = tl.zeros((ROWS, WORDS), tl.float32)
    x, y, z, xx, yy, zz, xy, xz, yz = count, count, count, count, count, count, count, count, count
    for bit in range(tl.cdiv(point_count, WORDS)):
        candidates = points + 3 * (first_row + tl.minimum(bit * WORDS + words, point_count - 1))
        weight = tl.where((members >> bit) & 1 != 0, 1.0, 0.0)
        dx = weight * (tl.load(candidates)[None, :] - px[:, None])
        dy = weight * (tl.load(candidates + 1)[None, :] - py[:, None])
        dz = weight * (tl.load(candidates + 2)[None, :] - pz[:, None])
        count, x, y, z = count + weight, x + dx, y + dy, z + dz
        xx, yy, zz = xx + dx * dx, yy + dy * dy, zz + dz * dz
        xy, xz, yz = xy + dx * dy, xz + dx * dz, yz + dy * dz

    count = tl.maximum(tl.sum(count, 1), 1.0)
    x, y, z = tl.sum(x, 1) / count, tl.sum(y, 1) / count, tl.sum(z, 1) / count
    xx, yy = tl.sum(xx, 1) - count * x * x, tl.sum(yy, 1) - count * y * y
    zz, xy = tl.sum(zz, 1) - count * z * z, tl.sum(xy, 1) - count * x * y
    xz, yz = tl.sum(xz, 1) - count * x * z, tl.sum(yz, 1) - count * y * z
    for _ in range(squaring_count):
        scale = 1 / (xx + yy + zz + 1e-30)
        xx, yy, zz = xx * scale, yy * scale, zz * scale
        xy, xz, yz = xy * scale, xz * scale, yz * scale
        xx, yy, zz, xy, xz, yz = (
            xx * xx + xy * xy + xz * xz,
            xy * xy + yy * yy + yz * yz,
            xz * xz + yz * yz + zz * zz,
            xx * xy + xy * yy + xz * yz,
            xx * xz + xy * yz + xz * zz,
            xy * xz + yy * yz + yz * zz,
        )
    tl.store(result + 3 * rows, px + rate * (x - (xx * x + xy * y + xz * z)))
    tl.store(result + 3 * rows + 1, py + rate * (y - (xy * x + yy * y + yz * z)))
    tl.store(result + 3 * rows + 2, pz + rate * (z - (xz * x + yz * y + zz * z)))
