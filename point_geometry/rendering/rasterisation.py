"""A z-buffer rasteriser for triangles under an orthographic camera."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pointlens.utils.errors import require
from pointlens.utils.kernels import compile_kernel

BACKGROUND_DEPTH = np.float32(1e30)
"""The depth of an empty pixel. It is finite because kernels are compiled with `fastmath`."""
_EDGE_OVERLAP = 1e-7  # in barycentric units, so that rounding leaves no gap between faces
_MIN_AREA = 1e-12  # in square pixels


def compute_view_axes(view_direction: ArrayLike, up: ArrayLike = (0, 0, 1)) -> np.ndarray:
    """Return `(3, 3)` right, down and forward columns. `view_direction` points at the camera."""
    forward = -np.asarray(view_direction, np.float64)
    require(
        forward.shape == (3,) and forward.any(),
        f"view_direction must be three numbers, not all 0, but is {view_direction!r}.",
    )
    forward /= np.linalg.norm(forward)
    right = np.cross(forward, np.asarray(up, np.float64))
    if np.allclose(right, 0):  # parallel to `up`, so the heading is arbitrary
        right = np.cross(forward, np.eye(3)[np.abs(forward).argmin()])
    right /= np.linalg.norm(right)
    return np.stack([right, np.cross(forward, right), forward], axis=1)


@dataclass(frozen=True)
class Projection:
    """An orthographic projection onto a square image of `size` pixels."""

    axes: np.ndarray
    """From `compute_view_axes`."""
    centre: np.ndarray
    """The point that maps to the image centre, at depth 0."""
    scale: float
    """Pixels per unit of length."""
    size: int

    @staticmethod
    def fit(points: np.ndarray, axes: np.ndarray, size: int, fill: float = 0.96) -> Projection:
        """Centre `(N, 3)` `points`, and scale them to span the fraction `fill` of the image."""
        rotated = axes.T @ points.T
        low, high = np.nanmin(rotated, axis=1), np.nanmax(rotated, axis=1)
        scale = fill * size / ((high - low)[:2].max() or 1)
        return Projection(axes, axes @ (low + high) / 2, float(scale), size)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Return `(N, 3)` column, row and depth in pixels. Pixel centres are at integers."""
        offset = (self.size - 1) / 2
        with np.errstate(invalid="ignore"):  # NaN rows stay NaN
            return (points - self.centre) @ (self.scale * self.axes) + (offset, offset, 0)


@dataclass(frozen=True)
class Fragments:
    """The rasteriser's per-pixel output."""

    face: np.ndarray
    """`(size, size)` face indices, and -1 for the background."""
    weights: np.ndarray
    """`(size, size, 3)` barycentric weights, and 0 for the background."""
    depth: np.ndarray
    """`(size, size)` in pixels, increasing away from the camera."""

    def blend(self, faces: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Interpolate `(V, ...)` vertex `values` to an image that is 0 on the background."""
        covered = self.face >= 0
        image = np.zeros((*covered.shape, *values.shape[1:]), np.result_type(values, np.float32))
        corners = values[faces[self.face[covered]]]
        image[covered] = np.einsum("pc,pc...->p...", self.weights[covered], corners)
        return image


def rasterise(
    vertices: np.ndarray, faces: np.ndarray, projection: Projection, mask: np.ndarray | None = None
) -> Fragments:
    """Draw both sides of each face that has finite corners.

    Where the interpolated `(V,)` `mask` is below 0.5, the surface is clipped.
    """
    size, projected = projection.size, projection(vertices)
    result = Fragments(
        np.full((size, size), -1, np.int32),
        np.zeros((size, size, 3), np.float32),
        np.full((size, size), BACKGROUND_DEPTH),
    )
    faces = np.ascontiguousarray(faces, np.int64)
    clip = np.zeros(len(projected)) if mask is None else mask.astype(np.float64) - 0.5
    valid = np.isfinite(projected[:, 2]) & np.isfinite(clip)
    _draw_faces(projected, valid, clip, faces, result.face, result.weights, result.depth)
    return result


def compute_visibility(
    projected: np.ndarray, depth: np.ndarray, tolerance: float = 1.0
) -> np.ndarray:
    """Return the `(N,)` mask of `projected` points at most `tolerance` pixels behind `depth`."""
    visible = (projected[:, :2].min(1) >= 0) & (projected[:, :2].max(1) < len(depth) - 1)
    column, row = projected[visible, :2].astype(np.intp).T
    # On a slope, one of the four pixels around a point is at least as deep as the point.
    deepest = np.max([depth[row + down, column + right] for down, right in np.ndindex(2, 2)], 0)
    visible[visible] = projected[visible, 2] <= deepest + tolerance
    return visible


def find_visible_vertices(
    vertices: np.ndarray, faces: np.ndarray, view_direction: ArrayLike, size: int = 512
) -> np.ndarray:
    """Return the `(V,)` mask of unoccluded vertices, at a resolution of `size` pixels."""
    projection = Projection.fit(vertices, compute_view_axes(view_direction), size)
    return compute_visibility(projection(vertices), rasterise(vertices, faces, projection).depth)


@compile_kernel
def _draw_faces(
    projected: np.ndarray,
    valid: np.ndarray,
    clip: np.ndarray,
    faces: np.ndarray,
    face_image: np.ndarray,
    weights: np.ndarray,
    depth: np.ndarray,
) -> None:
    last = len(depth) - 1.0
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        if not (valid[a] and valid[b] and valid[c]):
            continue
        x, y, z = projected[a, 0], projected[a, 1], projected[a, 2]
        bx, by, bz = projected[b, 0] - x, projected[b, 1] - y, projected[b, 2] - z
        cx, cy, cz = projected[c, 0] - x, projected[c, 1] - y, projected[c, 2] - z
        area = bx * cy - by * cx
        if abs(area) < _MIN_AREA:
            continue
        top, bottom = max(y + min(0.0, by, cy), 0.0), min(y + max(0.0, by, cy), last)
        for row in range(int(np.ceil(top)), int(np.floor(bottom)) + 1):
            # Weights are linear along a row. Solving for its span keeps thin faces cheap.
            u, u_step = -(row - y) * cx / area - x * cy / area, cy / area
            v, v_step = (row - y) * bx / area + x * by / area, -by / area
            left, right = 0.0, last
            for start, step in ((u, u_step), (v, v_step), (1 - u - v, -u_step - v_step)):
                if step > 0:
                    left = max(left, (-_EDGE_OVERLAP - start) / step)
                elif step < 0:
                    right = min(right, (-_EDGE_OVERLAP - start) / step)
            if left > right:
                continue
            for column in range(int(np.ceil(left)), int(right) + 1):
                weight_b, weight_c = u + column * u_step, v + column * v_step
                weight_a, pixel_depth = 1 - weight_b - weight_c, z + weight_b * bz + weight_c * cz
                is_kept = clip[a] * weight_a + clip[b] * weight_b + clip[c] * weight_c >= 0
                if pixel_depth < depth[row, column] and is_kept:
                    depth[row, column], face_image[row, column] = pixel_depth, face
                    weights[row, column, 0] = weight_a
                    weights[row, column, 1], weights[row, column, 2] = weight_b, weight_c
