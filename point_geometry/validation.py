"""Validation of shapes from files and from memory."""

import numpy as np

from point_geometry.limits import MIN_POINTS, require_within_limits
from point_geometry.shape import Shape
from point_geometry.surface import compute_triangle_areas
from pointlens.utils.errors import require

_MAX_COORDINATE = 1e30
_MIN_LENGTH = 1e-30
_FLOAT64_NOISE = 1e-14
_MIN_RELATIVE_WIDTH = 1e-4  # of the length; anything thinner is a line once normalised
_SUBSAMPLE_SIZE = 4096  # rows or faces checked first; the rest only if these are degenerate
_MAX_DEGREES_ASPECT_RATIO = (
    2e-3  # width over height; in degrees, a site 200 times as wide as high is this thin
)
_MIN_DEGREES_OFFSET = 100  # widths from the origin

DEGREES_ERROR = "Its x and y are degrees of longitude and latitude. Project them to the unit of z."


def validate_shape(shape: Shape) -> None:
    """Raise `PointLensError` for a malformed, empty, tiny or degenerate shape."""
    vertices, faces = shape.vertices, shape.faces
    require(
        vertices.ndim == 2 and vertices.shape[1] == 3,
        f"Points must have the shape (N, 3), not {vertices.shape}.",
    )
    require_within_limits(len(vertices), 0 if faces is None else len(faces))
    require(len(vertices), "The shape is empty: it has no points.")
    require(shape.valid.any(), "Every point is NaN or infinite.")
    points = vertices[shape.valid] if shape.missing else vertices
    largest = max(float(points.max()), -float(points.min()))
    require(
        largest < _MAX_COORDINATE,
        f"A coordinate of size {largest:.3g} cannot be real. Mark missing points as NaN.",
    )
    if faces is None:
        require(
            len(points) >= MIN_POINTS,
            f"The cloud has only {len(points)} valid points, too few to show a shape. "
            f"It needs at least {MIN_POINTS}.",
        )
    if _describe_degeneracy(_subsample(points)):
        require_non_degenerate(points)
    if faces is not None:
        _require_surface(vertices, faces)


def require_non_degenerate(points: np.ndarray) -> None:
    """Raise `PointLensError` if finite `(N, 3)` points are coincident or collinear."""
    degeneracy = _describe_degeneracy(points)
    require(not degeneracy, f"The shape is degenerate: {degeneracy}.")


def require_valid_indices(corners: np.ndarray, vertex_count: int) -> None:
    """Raise `PointLensError` unless all `corners` are in `range(vertex_count)`."""
    require(
        corners.min(initial=0) >= 0 and corners.max(initial=0) < vertex_count,
        f"A face refers to a vertex that is not among the {vertex_count:,} of the mesh.",
    )


def is_in_degree_range(points: np.ndarray) -> bool:
    """Return whether x and y of `(N, 3)` points could be longitude and latitude."""
    return not (np.abs(_subsample(points)[:, :2]) > 360).any()


def require_no_degrees(points: np.ndarray) -> None:
    """Reject x and y in degrees with z in metres: a very thin vertical shape far off the z axis."""
    rows = _subsample(points)
    rows = rows[np.isfinite(rows).all(axis=1)]
    if len(rows) and is_in_degree_range(rows):
        *widths, height = np.ptp(rows, axis=0)
        limit = min(
            _MAX_DEGREES_ASPECT_RATIO * height, np.abs(rows[0, :2]).max() / _MIN_DEGREES_OFFSET
        )
        require(not all(0 < width < limit for width in widths), DEGREES_ERROR)


def find_empty_pixels(points: np.ndarray) -> np.ndarray:
    """Return the `(N,)` mask of the 0 0 0 rows that depth sensors store for "no return".

    The origin counts as a real point unless it repeats more often than any other point.
    """
    x, y, z = points.T
    at_origin = (x == 0) & (y == 0) & (z == 0)
    if 1 < at_origin.sum() < len(points):
        with np.errstate(all="ignore"):  # scalar keys sort much faster than rows
            keys = (x + np.e * y + np.pi * z)[~at_origin]
        repeats = np.unique(keys[np.isfinite(keys)], return_counts=True)[1]
        if at_origin.sum() > repeats.max(initial=0):
            return at_origin
    return np.zeros_like(at_origin)


def _describe_degeneracy(points: np.ndarray) -> str | None:
    offsets = np.subtract(points, points[0], dtype=np.float64)
    squared = np.einsum("ij,ij->i", offsets, offsets)
    length = np.sqrt(squared.max())
    noise = _FLOAT64_NOISE * float(np.abs(points[0]).max())
    if length <= max(noise, _MIN_LENGTH):
        return "all points are the same"
    along = offsets @ (offsets[squared.argmax()] / length)
    if (squared - along**2).max() <= max(noise, _MIN_RELATIVE_WIDTH * length) ** 2:
        return "all points lie on one line, or a stray point is very far from the rest"
    return None


def _require_surface(vertices: np.ndarray, faces: np.ndarray) -> None:
    require(
        faces.ndim == 2 and faces.shape[1] == 3 and len(faces) and faces.dtype.kind in "iu",
        f"Faces must be (F, 3) integers, not {faces.shape} of {faces.dtype}.",
    )
    require_valid_indices(faces, len(vertices))
    require(
        compute_triangle_areas(vertices, _subsample(faces)).any()
        or compute_triangle_areas(vertices, faces).any(),
        "The mesh is degenerate: its faces have no area.",
    )


def _subsample(rows: np.ndarray) -> np.ndarray:
    return rows[:: len(rows) // _SUBSAMPLE_SIZE + 1]
