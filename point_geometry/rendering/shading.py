"""Flat shading of a rasterised mesh, for images that are measured or compared."""

import numpy as np

from point_geometry.rendering.rasterisation import Fragments, Projection


def compute_headlight_shading(
    vertices: np.ndarray, faces: np.ndarray, fragments: Fragments, projection: Projection
) -> np.ndarray:
    """Return the `(size, size)` cosine between face normal and view axis; 0 on the background."""
    covered = fragments.face >= 0
    a, b, c = vertices[faces[fragments.face[covered]]].swapaxes(0, 1)
    normals = np.cross(b - a, c - a)
    light = np.zeros(covered.shape, np.float32)
    light[covered] = np.abs(normals @ projection.axes[:, 2]) / np.linalg.norm(normals, axis=1)
    return light
