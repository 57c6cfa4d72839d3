"""A drawable mesh or cloud, and its lit pixels, which can be coloured repeatedly."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from PIL import Image

from point_geometry.rendering.lighting import OVERSAMPLING, compute_lighting
from point_geometry.rendering.rasterisation import BACKGROUND_DEPTH, Projection, rasterise
from point_geometry.rendering.reconstruction import reconstruct_surface
from point_geometry.rendering.splatting import (
    compute_neighbour_radii,
    interpolate_to_pixels,
    is_evenly_sampled,
    splat_points,
)

MAX_RECONSTRUCTED_POINTS = 4096
SPLAT_RADIUS, _THIN_PART_RADIUS, _DOT_RADIUS = 0.54, 0.36, 0.08  # in neighbour radii
_MAX_NEIGHBOUR_RADIUS = 0.056  # as a fraction of the cloud's extent
_SPECULAR, _SPECULAR_THRESHOLD = 0.34, 0.55  # adds white, as dark colours show little shading


@dataclass(frozen=True)
class PixelBuffer:
    """The `P` covered pixels of a view."""

    projection: Projection
    depth: np.ndarray
    """`(size, size)`."""
    light: np.ndarray
    coverage: np.ndarray
    corners: np.ndarray
    """`(P, 3)`: the vertices of each pixel's face, or its point three times."""
    weights: np.ndarray

    def blend(self, values: np.ndarray) -> np.ndarray:
        """Interpolate `(V, ...)` vertex `values` to `(P, ...)`."""
        return np.einsum("pk,pk...->p...", self.weights, values.take(self.corners, axis=0))

    def interpolate(
        self, points: np.ndarray, radii: np.ndarray, values: np.ndarray, mask: np.ndarray
    ) -> np.ndarray:
        """Interpolate `(N, C)` `values` at surface `points` to the pixels in the `(P,)` `mask`."""
        depth, projection = self.depth.copy(), self.projection
        depth.put(np.flatnonzero(depth < BACKGROUND_DEPTH)[~mask], BACKGROUND_DEPTH)
        return interpolate_to_pixels(projection(points), radii * projection.scale, values, depth)

    def to_image(self, colours: np.ndarray, opacity: float = 1.0) -> Image.Image:
        """Return a lit RGBA image from `(P, 3)` or `(3,)` `colours` in [0, 255]."""
        channels = np.atleast_2d(colours).T.astype(np.float32, order="C")
        specular = _SPECULAR * (self.light - _SPECULAR_THRESHOLD).clip(0) * (255 - channels.max(0))
        pixels = np.empty((len(self.light), 4), np.uint8)
        pixels[:, :3] = (channels * self.light.clip(max=1) + specular).clip(0, 255).T
        pixels[:, 3] = 255 * opacity * self.coverage
        packed = np.zeros(self.depth.shape, np.uint32)
        packed[self.depth < BACKGROUND_DEPTH] = pixels.view(np.uint32)[:, 0]
        return Image.frombytes("RGBA", self.depth.shape, packed.tobytes())


@dataclass(frozen=True)
class Surface:
    """Triangles, splats at the vertices, or both."""

    vertices: np.ndarray
    faces: np.ndarray
    radii: np.ndarray | None = None
    """`(V,)` splat radii. A mesh has none."""
    is_dense: bool = False
    """Whether the splats sample a surface evenly, so that they can be merged."""

    @staticmethod
    def from_points(
        points: np.ndarray, point_size: float = 1.0, reconstruct: bool = True
    ) -> Surface:
        """Draw `points` as a surface where they support one, and as spheres elsewhere."""
        is_small = len(points) <= MAX_RECONSTRUCTED_POINTS
        build = _build_surface if is_small else _build_surface.__wrapped__
        surface = build(points.astype(np.float64).tobytes(), reconstruct)
        return replace(surface, radii=point_size * np.asarray(surface.radii))

    def render(self, projection: Projection, mask: np.ndarray | None = None) -> PixelBuffer:
        """Render the surface, clipped where the `(V,)` `mask` is below 0.5."""
        size = projection.size
        fine = replace(projection, scale=projection.scale * OVERSAMPLING, size=size * OVERSAMPLING)
        mesh = rasterise(self.vertices, self.faces, fine, mask)
        depth, roughness = mesh.depth, 0.0
        if self.radii is not None:
            rows = np.arange(len(self.radii)) if mask is None else np.flatnonzero(mask >= 0.5)
            projected, radii = fine(self.vertices.take(rows, axis=0)), self.radii[rows] * fine.scale
            indices, depth = splat_points(
                projected, radii, fine.size, "merged" if self.is_dense else "spheres"
            )
            roughness = radii.max(initial=0) * self.is_dense
            indices[depth > mesh.depth] = -1
            depth = np.minimum(depth, mesh.depth)
        nearest, light, coverage = compute_lighting(depth, roughness)
        pixels = np.flatnonzero(coverage)
        subpixels = nearest[pixels]
        weights, faces = (
            mesh.weights.reshape(-1, 3).take(subpixels, axis=0),
            mesh.face.take(subpixels),
        )
        corners = self.faces[faces] if len(self.faces) else np.zeros(weights.shape, np.intp)
        if self.radii is not None:
            points = indices.take(subpixels)
            on_point = points >= 0
            corners[on_point], weights[on_point] = rows[points[on_point], None], 1 / 3
        pixel_depth = np.full((size, size), BACKGROUND_DEPTH)
        pixel_depth.put(pixels, depth.take(subpixels) / OVERSAMPLING)
        return PixelBuffer(
            projection, pixel_depth, light[pixels], coverage[pixels], corners, weights
        )


@lru_cache(128)
def _build_surface(data: bytes, reconstruct: bool) -> Surface:
    """Cached by content, because thumbnails, pictures and the report draw the same clouds."""
    points, faces = np.frombuffer(data).reshape(-1, 3), np.empty((0, 3), np.int64)
    radii, extent = compute_neighbour_radii(points), np.ptp(points.T.copy(), axis=1).max() or 1
    is_even = is_evenly_sampled(points)
    is_dense = is_even and len(points) > MAX_RECONSTRUCTED_POINTS
    fractions = np.full(len(points), SPLAT_RADIUS if is_even else _THIN_PART_RADIUS)
    if reconstruct and is_even and not is_dense:
        faces, is_thin = reconstruct_surface(points, radii)
        fractions = np.where(is_thin, _THIN_PART_RADIUS, _DOT_RADIUS)
    unit = min(np.median(radii), _MAX_NEIGHBOUR_RADIUS * extent)
    return Surface(points, faces, unit * fractions, is_dense)
