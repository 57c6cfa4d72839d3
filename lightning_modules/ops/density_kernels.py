"""CPU kernels for PointConv's density. Each handles one cloud."""

import numpy as np

from pointlens.utils.kernels import compile_kernel

# 2**x for x in [-0.5, 0.5], to float32's precision: Taylor's series, from the highest power.
_POWER_SERIES = tuple(np.float32(np.log(2) ** n / np.prod(range(1, n + 1))) for n in range(7))[::-1]
MIN_EXPONENT = np.float32(-60)  # avoids denormals, which are slow


@compile_kernel
def _compute_exp2(x: np.float32) -> np.float32:
    """Return 2**x for x <= 0. The standard `exp` does not vectorise."""
    x = max(x, MIN_EXPONENT)
    exponent = np.int32(x - np.float32(0.5))
    fraction, series = x - np.float32(exponent), np.float32(0)
    for coefficient in _POWER_SERIES:
        series = series * fraction + coefficient
    return series * np.int32((exponent + np.int32(127)) << np.int32(23)).view(np.float32)


@compile_kernel
def sum_gaussians(points: np.ndarray, out: np.ndarray) -> None:
    """Write each point's sum of exp(-distance² / 2) to `out`, computing each pair once."""
    columns, factor = np.ascontiguousarray(points.T), np.float32(-0.5 / np.log(2))
    xs, ys, zs = columns[0], columns[1], columns[2]
    for i in range(len(points)):
        x, y, z, total = xs[i], ys[i], zs[i], np.float32(1)
        for j in range(i):
            dx, dy, dz = xs[j] - x, ys[j] - y, zs[j] - z
            value = _compute_exp2(factor * (dx * dx + dy * dy + dz * dz))
            out[j] += value
            total += value
        out[i] = total


@compile_kernel
def sum_gaussians_backward(points: np.ndarray, gradient: np.ndarray, out: np.ndarray) -> None:
    """Point i gets the sum over j of exp(-distance² / 2) * (g[i] + g[j]) * (x[j] - x[i])."""
    columns, factor = np.ascontiguousarray(points.T), np.float32(-0.5 / np.log(2))
    xs, ys, zs = columns[0], columns[1], columns[2]
    sums, weights = np.zeros_like(columns), np.empty(len(points), np.float32)
    for i in range(len(points)):
        x, y, z, scale = xs[i], ys[i], zs[i], gradient[i]
        for j in range(i):
            dx, dy, dz = xs[j] - x, ys[j] - y, zs[j] - z
            weights[j] = _compute_exp2(factor * (dx * dx + dy * dy + dz * dz)) * (
                scale + gradient[j]
            )
        for axis in range(3):
            coordinates, axis_sums, centre, total = (
                columns[axis],
                sums[axis],
                columns[axis, i],
                np.float32(0),
            )
            for j in range(i):
                term = weights[j] * (coordinates[j] - centre)
                axis_sums[j] -= term
                total += term
            axis_sums[i] = total
    out[:] = sums.T
