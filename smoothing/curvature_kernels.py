"""One half-step of the curvature flow on the CPU, with bit sets for the two-ring."""

import numpy as np

from point_geometry.search.kernels import allocate_row, fill_distances, list_bits, select_smallest
from pointlens.utils.kernels import compile_kernel

SQUARING_COUNT = 18
EPSILON = np.float32(1e-30)


@compile_kernel
def _find_rings(points: np.ndarray, k: int) -> np.ndarray:
    """Return a bit set for each point: itself and its k nearest."""
    columns, row = np.ascontiguousarray(points.T), allocate_row(len(points))
    rings, guess = np.empty((len(points), len(row) // 64), np.uint64), 0
    for i in range(len(points)):
        fill_distances(columns, points[i, 0], points[i, 1], points[i, 2], row)
        guess = select_smallest(row, k + 1, guess, rings[i])
    return rings


@compile_kernel
def find_two_rings(points: np.ndarray, k: int) -> np.ndarray:
    """Return a bit set for each point: the union of its neighbours' rings, without itself."""
    rings, members = _find_rings(points, k), np.empty(len(points), np.uint32)
    unions = np.zeros_like(rings)
    for i in range(len(points)):
        union = unions[i]
        for slot in range(list_bits(rings[i], members)):
            member = members[slot]
            for word in range(len(union)):
                union[word] |= rings[member, word]
        union[i // 64] &= ~(np.uint64(1) << np.uint64(i % 64))
    return unions


@compile_kernel
def _compute_moments(points: np.ndarray, unions: np.ndarray) -> np.ndarray:
    """Return `(9, N)`: each two-ring's mean relative to its point, then xx, yy, zz, xy, xz, yz."""
    moments = np.empty((9, len(points)), np.float32)
    members = np.empty(len(points), np.uint32)
    for i in range(len(points)):
        count = list_bits(unions[i], members)
        px, py, pz = points[i, 0], points[i, 1], points[i, 2]
        x = y = z = xx = yy = zz = xy = xz = yz = np.float32(0)
        for slot in range(count):
            j = members[slot]
            dx, dy, dz = points[j, 0] - px, points[j, 1] - py, points[j, 2] - pz
            x, y, z = x + dx, y + dy, z + dz
            xx, yy, zz = xx + dx * dx, yy + dy * dy, zz + dz * dz
            xy, xz, yz = xy + dx * dy, xz + dx * dz, yz + dy * dz
        weight = np.float32(1 / max(count, 1))
        mx, my, mz = x * weight, y * weight, z * weight
        moments[0, i], moments[1, i], moments[2, i] = mx, my, mz
        moments[3, i], moments[4, i], moments[5, i] = xx - x * mx, yy - y * my, zz - z * mz
        moments[6, i], moments[7, i], moments[8, i] = xy - x * my, xz - x * mz, yz - y * mz
    return moments


@compile_kernel
def apply_half_step(points: np.ndarray, k: int, rate: np.float32, out: np.ndarray) -> None:
    moments = _compute_moments(points, find_two_rings(points, k))
    for i in range(len(points)):
        xx, yy, zz = moments[3, i], moments[4, i], moments[5, i]
        xy, xz, yz = moments[6, i], moments[7, i], moments[8, i]
        for _ in range(SQUARING_COUNT):
            scale = np.float32(1) / (xx + yy + zz + EPSILON)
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
        x, y, z = moments[0, i], moments[1, i], moments[2, i]
        moments[0, i] = x - (xx * x + xy * y + xz * z)
        moments[1, i] = y - (xy * x + yy * y + yz * z)
        moments[2, i] = z - (xz * x + yz * y + zz * z)
    for i in range(len(points)):
        for axis in range(3):
            out[i, axis] = points[i, axis] + rate * moments[axis, i]
