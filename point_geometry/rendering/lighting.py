"""Diffuse light, ambient occlusion and outlines, computed from a depth image."""

import numpy as np

from point_geometry.rendering.rasterisation import BACKGROUND_DEPTH
from pointlens.utils.kernels import compile_kernel

OVERSAMPLING = 2
_LIGHT_DIRECTION = np.array([-0.06, -0.46, -0.886])  # in camera axes
_AMBIENT, _DIFFUSE = 0.46, 0.78
_OCCLUSION_SAMPLES = 4  # per subpixel; each subpixel of a pixel uses other directions
_OCCLUSION_RADIUS = 0.07  # as a fraction of the image size
_OCCLUSION_STRENGTH, _OUTLINE_STRENGTH = 0.85, 0.55
_FULL_OUTLINE_STEP = 0.025  # a depth discontinuity, as a fraction of the image size
_MIN_OUTLINE_STEP = 3.0  # in units of `roughness`
_MAX_SLOPE = 8.0
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


def compute_lighting(depth: np.ndarray, roughness: float) -> tuple[np.ndarray, ...]:
    """Return each pixel's nearest subpixel index, light and coverage, as flat arrays.

    `depth` is oversampled. Bumps of up to `roughness` subpixels, such as splats, are ignored.
    """
    size = len(depth) // OVERSAMPLING
    indices = np.arange(_OCCLUSION_SAMPLES * OVERSAMPLING**2)
    spiral = np.exp(1j * _GOLDEN_ANGLE * indices) * ((indices + 1) / len(indices)) ** 0.8
    offsets = np.stack([spiral.real, spiral.imag], axis=1) * _OCCLUSION_RADIUS * len(depth)
    step = max(round(roughness), 1)
    border = max(int(np.abs(offsets).max()) + 1, step)
    nearest = np.zeros((size, size), np.int64)
    light, coverage = np.zeros((2, size, size), np.float32)
    padded = np.pad(depth, border, constant_values=BACKGROUND_DEPTH)
    _shade_pixels(padded, border, step, offsets.round().astype(np.int64), nearest, light, coverage)
    return nearest.ravel(), light.ravel(), coverage.ravel()


@compile_kernel
def _compute_slope(before: float, centre: float, after: float, step: int) -> float:
    """Return the smaller one-sided difference, because the other may cross an edge."""
    rise = centre - before if abs(centre - before) < abs(after - centre) else after - centre
    slope = min(max(rise / step, -_MAX_SLOPE), _MAX_SLOPE)
    return 0.0 if abs(rise) > BACKGROUND_DEPTH / 2 else slope


@compile_kernel
def _shade_pixels(
    depth: np.ndarray,
    border: int,
    step: int,
    offsets: np.ndarray,
    nearest: np.ndarray,
    light: np.ndarray,
    coverage: np.ndarray,
) -> None:
    side, subpixels = len(depth) - 2 * border, OVERSAMPLING**2
    radius, full_step = _OCCLUSION_RADIUS * side, _FULL_OUTLINE_STEP * side
    min_step, direction = _MIN_OUTLINE_STEP * step, _LIGHT_DIRECTION
    for row in range(len(light)):
        for column in range(len(light)):
            min_depth, total, covered = BACKGROUND_DEPTH, 0.0, 0
            for subpixel in range(subpixels):
                y = border + row * OVERSAMPLING + subpixel // OVERSAMPLING
                x = border + column * OVERSAMPLING + subpixel % OVERSAMPLING
                z = depth[y, x]
                if z >= BACKGROUND_DEPTH:
                    continue
                if z < min_depth:
                    min_depth, nearest[row, column] = z, (y - border) * side + x - border
                right = _compute_slope(depth[y, x - step], z, depth[y, x + step], step)
                down = _compute_slope(depth[y - step, x], z, depth[y + step, x], step)
                inverse_norm = 1 / np.sqrt(right * right + down * down + 1)
                cosine = (right * direction[0] + down * direction[1] - direction[2]) * inverse_norm
                occlusion = 0.0
                for sample in range(subpixel, len(offsets), subpixels):
                    dx, dy = offsets[sample, 0], offsets[sample, 1]
                    dz = min(depth[y + dy, x + dx] - z, 100 * radius)
                    squared = dx * dx + dy * dy + dz * dz + 1
                    sine = (right * dx + down * dy - dz) * inverse_norm / np.sqrt(squared)
                    occlusion += max(sine - 0.1, 0.0) / (1 + squared / (4 * radius * radius))
                across = max(depth[y, x - 1] + depth[y, x + 1], depth[y - 1, x] + depth[y + 1, x])
                outline = min(max((across - 2 * z - min_step) / full_step, 0.0), 1.0)
                shade = 1 - _OCCLUSION_STRENGTH * occlusion / _OCCLUSION_SAMPLES
                shade *= 1 - _OUTLINE_STRENGTH * outline
                total += (_AMBIENT + _DIFFUSE * max(cosine, 0.0)) * shade
                covered += 1
            if covered:
                light[row, column], coverage[row, column] = total / covered, covered / subpixels
