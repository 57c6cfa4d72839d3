"""Point splatting, and interpolation of per-point values to pixels."""

from typing import Literal

import numpy as np

from point_geometry.interpolation import VertexInterpolation
from point_geometry.rendering.rasterisation import BACKGROUND_DEPTH
from point_geometry.unique import find_unique_rows
from pointlens.utils.kernels import compile_kernel

NEIGHBOUR_COUNT = 12
_MAX_TREE_POINTS, _MAX_QUERY_POINTS = 5000, 500
_MAX_RADIUS_RATIO = 3.5
_MIN_RADIUS = 1.0  # in pixels, so that every point covers one
_MERGE_DEPTH = 3.0  # in radii: splats this close behind the nearest belong to the same surface
_CLOSING_RADIUS, _MERGE_RADIUS = 0.9, 1.5  # in radii
_MIN_WEIGHT = 1e-6
_SOFTENING = 0.02  # of a squared radius; it bounds the weight at a point's own position


def subsample_rows(rows: np.ndarray, max_count: int) -> np.ndarray:
    """Take at most `max_count` rows, reproducibly. A fixed stride would alias with scan lines."""
    if len(rows) <= max_count:
        return rows
    starts = np.arange(max_count + 1) * len(rows) // max_count
    offsets = np.random.default_rng(0).random(max_count) * np.diff(starts)
    return rows.take(starts[:-1] + offsets.astype(int), axis=0)


def compute_neighbour_radii(points: np.ndarray) -> np.ndarray:
    """Return each point's distance to its 12th neighbour, or one estimate for a large cloud."""
    from scipy.spatial import KDTree

    subset = subsample_rows(points, _MAX_TREE_POINTS)
    unique, is_complete = subset[find_unique_rows(subset)[0]], len(subset) == len(points)
    queries = subset if is_complete else subsample_rows(subset, _MAX_QUERY_POINTS)
    radii = KDTree(unique).query(queries, [min(NEIGHBOUR_COUNT + 1, len(unique))])[0][:, 0]
    median = np.median(radii) or 1.0
    if is_complete:
        return radii.clip(median / 2)
    return np.full(len(points), median * np.sqrt(len(subset) / len(points)))  # assumes a surface


def is_evenly_sampled(points: np.ndarray) -> bool:
    """Return whether the density is about constant, which it is not in a LiDAR sweep."""
    radii = compute_neighbour_radii(subsample_rows(points, _MAX_QUERY_POINTS))
    return bool(np.quantile(radii, 0.9) < _MAX_RADIUS_RATIO * np.quantile(radii, 0.1))


def splat_points(
    projected: np.ndarray,
    radii: float | np.ndarray,
    size: int,
    kind: Literal["discs", "spheres", "merged"] = "discs",
) -> tuple[np.ndarray, np.ndarray]:
    """Return `(size, size)` images of the nearest point's index, or -1, and of its depth.

    `radii` is in pixels. Merged splats blend into one smooth surface, at the largest radius.
    """
    index_image = np.full((size, size), -1, np.int32)
    depth = np.full((size, size), BACKGROUND_DEPTH)
    # Drawing in row order improves cache locality.
    order = np.argsort(projected[:, 1].clip(0, size).astype(np.uint16), kind="stable")
    radii = np.broadcast_to(radii, len(order)).take(order).astype(np.float64).clip(_MIN_RADIUS)
    projected = projected.take(order, axis=0)
    _draw_discs(projected, order, radii, kind == "spheres", index_image, depth)
    if kind == "merged":
        radius, sums = radii.max(initial=_MIN_RADIUS), np.zeros((size, size, 3), np.float32)
        closed = _close_gaps(depth, round(_CLOSING_RADIUS * radius))
        _merge_discs(projected, order, radius, closed, sums, index_image)
        np.divide(sums[..., 1], sums[..., 0], out=depth, where=sums[..., 0] > 0)
    return index_image, depth


def _close_gaps(depth: np.ndarray, radius: int) -> np.ndarray:
    """Apply a morphological closing, in a number of steps logarithmic in `radius`."""
    closed = depth.copy()
    for extreme in np.minimum, np.maximum:
        for lines in closed, closed.T:
            for step in np.diff(np.minimum(2 ** np.arange(radius.bit_length() + 1) - 1, radius)):
                lines[step:] = extreme(lines[step:], lines[:-step])
                lines[:-step] = extreme(lines[step:], lines[:-step])
    return closed


def interpolate_to_pixels(
    projected: np.ndarray, radii: np.ndarray, values: np.ndarray, depth: np.ndarray
) -> np.ndarray:
    """Interpolate `(N, C)` `values` to the `(P, C)` covered pixels of `depth`.

    The weights are Shepard's: they fall with the squared 3-D distance, to 0 at `radii`.
    """
    weighted = np.column_stack([values, np.ones(len(values))]).astype(np.float32)
    sums = np.zeros((*depth.shape, weighted.shape[1]), np.float32)
    _accumulate_values(projected, radii, weighted, depth, sums)
    pixels = np.flatnonzero(depth < BACKGROUND_DEPTH)
    sums = sums.reshape(depth.size, -1).take(pixels, axis=0)
    if len(missed := np.flatnonzero(sums[:, -1] == 0)):
        row, column = np.divmod(pixels[missed], len(depth))
        positions = np.column_stack([column, row, depth[row, column]])
        interpolate = VertexInterpolation(projected, positions, np.ones(len(positions), bool))
        sums[missed] = np.column_stack([interpolate(channel) for channel in weighted.T])
    return sums[:, :-1] / sums[:, -1:]


@compile_kernel
def _get_span(centre: float, radius: float, size: int) -> tuple[int, int]:
    return int(max(centre - radius + 1, 0.0)), int(min(max(centre + radius + 1, 0.0), size))


@compile_kernel
def _get_chord(x: float, dy: float, radius: float, size: int) -> tuple[int, int]:
    """Return the column range of a disc in the row that is `dy` from its centre."""
    return _get_span(x, np.sqrt(max(radius * radius - dy * dy, 0.0)), size)


@compile_kernel
def _draw_discs(
    projected: np.ndarray,
    indices: np.ndarray,
    radii: np.ndarray,
    are_spheres: bool,
    index_image: np.ndarray,
    depth: np.ndarray,
) -> None:
    for i in range(len(projected)):
        x, y, z, radius = projected[i, 0], projected[i, 1], projected[i, 2], radii[i]
        for row in range(*_get_span(y, radius, len(depth))):
            for column in range(*_get_chord(x, row - y, radius, len(depth))):
                pixel_depth = z
                if are_spheres:
                    pixel_depth -= np.sqrt(max(radius**2 - (column - x) ** 2 - (row - y) ** 2, 0.0))
                if pixel_depth < depth[row, column]:
                    depth[row, column], index_image[row, column] = pixel_depth, indices[i]


@compile_kernel
def _merge_discs(
    projected: np.ndarray,
    indices: np.ndarray,
    radius: float,
    closed: np.ndarray,
    sums: np.ndarray,
    index_image: np.ndarray,
) -> None:
    """Accumulate the weight, weighted depth and maximum weight of the discs near `closed`."""
    size, outer = len(closed), _MERGE_RADIUS * radius
    for i in range(len(projected)):
        x, y, z = projected[i, 0], projected[i, 1], projected[i, 2]
        for row in range(*_get_span(y, outer, size)):
            for column in range(*_get_chord(x, row - y, outer, size)):
                distance = abs(z - closed[row, column]) / (_MERGE_DEPTH * radius)
                if distance < 1:
                    falloff = 1 - ((column - x) ** 2 + (row - y) ** 2) / (outer * outer)
                    weight = falloff * falloff * min(3 * (1 - distance), 1.0) + _MIN_WEIGHT
                    sums[row, column, 0] += weight
                    sums[row, column, 1] += weight * z
                    if weight > sums[row, column, 2]:
                        sums[row, column, 2], index_image[row, column] = weight, indices[i]


@compile_kernel
def _accumulate_values(
    points: np.ndarray, radii: np.ndarray, values: np.ndarray, depth: np.ndarray, sums: np.ndarray
) -> None:
    for i in range(len(points)):
        x, y, z, radius = points[i, 0], points[i, 1], points[i, 2], radii[i]
        for row in range(*_get_span(y, radius, len(depth))):
            for column in range(*_get_chord(x, row - y, radius, len(depth))):
                dz = depth[row, column] - z
                if abs(dz) < radius:
                    squared = ((column - x) ** 2 + (row - y) ** 2 + dz**2) / radius**2
                    weight = max(1 - squared, 0.0) ** 2 / (squared + _SOFTENING)
                    for channel in range(values.shape[1]):
                        sums[row, column, channel] += weight * values[i, channel]
