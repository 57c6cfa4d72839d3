"""Sampling of a mesh or cloud to a fixed point count, and interpolation back to its vertices."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from point_geometry import surface
from point_geometry.cloud import NORMAL, Cloud, get_channel_kind
from point_geometry.frames import Axis, normalise
from point_geometry.interpolation import VertexInterpolation
from point_geometry.shape import Shape
from point_geometry.validation import require_non_degenerate, validate_shape
from pointlens.utils.errors import require

_GRID_STEPS = 2**12
_ROUNDING_THRESHOLD = 0.4967  # not 0.5, which the coordinates of regular shapes hit exactly
_MAX_RELATIVE_OFFSET = 1e4  # in extents; beyond it float32 resolves under three digits
_LONG_EDGE = 2.0  # in spacings between sampled points
_COARSE_AREA_FRACTION = 0.1  # of the area


@dataclass(frozen=True)
class SampledShape:
    """A shape and the points sampled from it."""

    shape: Shape
    cloud: Cloud[np.ndarray]
    """The model's input: float32, with axes swapped and normalised."""
    source_points: np.ndarray
    """`(N, 3)` float64: the same points in the shape's coordinates."""
    covered: np.ndarray | None = None
    """`(V,)`: mask of the vertices that were eligible for sampling. None means all."""

    @property
    def points(self) -> np.ndarray:
        """`(N, 3)`: the positions of `cloud`."""
        return self.cloud.positions

    def to_vertices(self, values: np.ndarray) -> np.ndarray:
        """Interpolate per-point values. A sampled vertex gets the maximum over its copies.

        Args:
            values: `(N,)`, one per sampled point.

        Returns:
            `(V,)` values, NaN at invalid vertices.
        """
        values = np.asarray(values)
        require(
            values.shape == (len(self.points),),
            f"Expected one value for each of {len(self.points)} points, not {values.shape}.",
        )
        values = values.astype(np.result_type(values, np.float32))
        if not self._is_identity:
            return self._interpolation(values)
        result = np.full(len(self.shape.vertices), np.nan, dtype=values.dtype)
        result[self.shape.valid] = values
        return result

    @cached_property
    def coarse(self) -> bool:
        """Whether this is a mesh whose faces are too large to show a heatmap as vertex colours."""
        vertices, faces = self.shape.vertices, self.shape.faces
        if faces is None:
            return False
        areas = surface.compute_triangle_areas(vertices, faces)
        spacing = np.sqrt(areas.sum() / len(self.points))
        too_long = surface.compute_longest_edges(vertices, faces) > _LONG_EDGE * spacing
        return bool(areas[too_long].sum() > _COARSE_AREA_FRACTION * areas.sum())

    @cached_property
    def _is_identity(self) -> bool:
        vertices, valid = self.shape.vertices, self.shape.valid
        return valid.sum() == len(self.points) and np.array_equal(
            vertices[valid], self.source_points
        )

    @cached_property
    def _interpolation(self) -> VertexInterpolation:
        valid = self.shape.valid if self.covered is None else self.covered
        return VertexInterpolation(self.source_points, self.shape.vertices, valid)


def sample_shape(
    shape: Shape,
    count: int,
    *,
    up: Axis | None,
    model_up: Axis | None,
    seed: int = 0,
    keep_coordinates: bool = False,
) -> SampledShape:
    """Sample a mesh uniformly by area, or subsample or pad a cloud, and normalise the points.

    Args:
        shape: The mesh or cloud.
        count: The number of points.
        up: The shape's up axis. Pass `shape.up` for the file format's convention.
        model_up: The axis that `up` is swapped with. If either is None, no axes are swapped.
        seed: Seeds the sampling.
        keep_coordinates: Skip centring and scaling.

    Returns:
        The sampled points, with their channels and source coordinates.
    """
    require(count >= 3, f"A shape needs at least 3 sampled points, not {count}.")
    validate_shape(shape)
    rng = np.random.default_rng(seed)
    cloud = Cloud.from_arrays(shape.vertices, shape.channels)
    if shape.faces is None:
        sampled = cloud[_sample_rows(shape.valid, count, rng)]
    else:
        corners = cloud[surface.sample_faces(shape.vertices, shape.faces, count, rng)]
        sampled = _interpolate_faces(corners, surface.sample_barycentric_weights(count, rng))
    source_points = sampled.positions.astype(np.float64)
    require_non_degenerate(source_points)
    oriented = Cloud.from_arrays(source_points, sampled.channels).swap_up_axis(up, model_up)
    positions = (
        to_float32(oriented.positions) if keep_coordinates else _quantise(oriented.positions)
    )
    return SampledShape(shape, replace(oriented, positions=positions), source_points)


def to_float32(points: np.ndarray) -> np.ndarray:
    """Cast to float32, or raise if the offset from the origin would destroy the precision."""
    require(np.ptp(points, axis=0).any(), "All points of the shape are the same.")
    require(
        np.abs(points).max() <= _MAX_RELATIVE_OFFSET * np.ptp(points, axis=0).max(),
        "The shape is too far from the origin for its size. Give the model a card that centres "
        "it: ModelCard(frame='unit') or block=.",
    )
    return np.ascontiguousarray(points, np.float32)


def _interpolate_faces(corners: Cloud[np.ndarray], weights: np.ndarray) -> Cloud[np.ndarray]:
    """Interpolate value channels within faces, and take labels from the nearest vertex."""
    nearest = corners[np.arange(len(weights)), weights.argmax(1)]
    interpolated = {
        name: surface.interpolate_barycentric(values, weights).astype(np.float32)
        for name, values in corners.channels.items()
        if get_channel_kind(name) == "value"
    }
    if NORMAL in corners.channels:
        # Vertex normals average adjacent faces, so the face normal is more accurate.
        a, b, c = corners.positions.swapaxes(0, 1)
        face_normals = np.cross(b - a, c - a)
        face_normals *= np.copysign(
            1, (face_normals * corners.channels[NORMAL].sum(1)).sum(1, keepdims=True)
        )
        interpolated[NORMAL] = (
            face_normals / np.linalg.norm(face_normals, axis=1, keepdims=True)
        ).astype(np.float32)
    return Cloud.from_arrays(
        surface.interpolate_barycentric(corners.positions, weights),
        {**nearest.channels, **interpolated},
    )


def _sample_rows(valid: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    rows = np.flatnonzero(valid)
    if len(rows) > count:
        return rng.choice(rows, count, replace=False)
    return np.concatenate([rows, np.resize(rng.permutation(rows), count - len(rows))])


def _quantise(points: np.ndarray) -> np.ndarray:
    """Normalise and round to a grid, which removes rounding errors due to units and origin.

    Smoothing amplifies a last-bit difference into a different heatmap.
    """
    unit = normalise(points - points[0], dtype=np.float64)
    steps = np.floor(unit * _GRID_STEPS + (1 - _ROUNDING_THRESHOLD))
    return (steps / _GRID_STEPS).astype(np.float32)
