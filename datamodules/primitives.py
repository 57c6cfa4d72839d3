"""Simple surfaces to assemble shapes from. Each is a `(U, V, 3)` grid of vertices, Y up."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from point_geometry import surface


def revolve_profile(profile: ArrayLike, sides: int = 20) -> np.ndarray:
    """Revolve a profile of `(radius, height)` pairs about the Y axis."""
    radii, heights = np.asarray(profile, dtype=float).T
    angles = (np.arange(sides + 1) + 0.5) * (2 * np.pi / sides)
    grid = np.empty((len(radii), sides + 1, 3))
    grid[..., 0] = np.outer(radii, np.cos(angles))
    grid[..., 1] = heights[:, None]
    grid[..., 2] = np.outer(radii, np.sin(angles))
    return grid


def make_cylinder(radius: float, bottom: float, top: float, sides: int = 20) -> np.ndarray:
    """Return a closed cylinder about the Y axis."""
    return revolve_profile([(0, bottom), (radius, bottom), (radius, top), (0, top)], sides)


_UNIT_CUBE = make_cylinder(np.sqrt(0.5), -0.5, 0.5, sides=4)


def make_box(size: Sequence[float], centre: Sequence[float]) -> np.ndarray:
    """Return a closed axis-aligned box."""
    return _UNIT_CUBE * size + centre


def make_arc(width: float, height: float, thickness: float) -> np.ndarray:
    """Return a tube along half an ellipse with semi-axes `width` (along +X) and `height`."""
    along = np.linspace(-np.pi / 2, np.pi / 2, 11)[:, None]
    around = np.linspace(0, 2 * np.pi, 9)
    out = thickness * np.cos(around)
    x, y = (width + out) * np.cos(along), (height + out) * np.sin(along)
    return np.stack(np.broadcast_arrays(x, y, thickness * np.sin(around)), axis=-1)


def sample_surfaces(
    grids: Sequence[np.ndarray], count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return `(count, 3)` points, uniform by area, and the index of each point's grid."""
    triangles = [_triangulate_grid(grid) for grid in grids]
    grid_indices = np.repeat(np.arange(len(grids)), [len(group) for group in triangles])
    corners = np.concatenate(triangles)
    areas = surface.compute_triangle_areas(
        corners.reshape(-1, 3), np.arange(3 * len(corners)).reshape(-1, 3)
    )
    indices = rng.choice(len(areas), count, p=areas / areas.sum())
    return surface.interpolate_barycentric(
        corners[indices], surface.sample_barycentric_weights(count, rng)
    ), grid_indices[indices]


def _triangulate_grid(grid: np.ndarray) -> np.ndarray:
    a, b, c, d = grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]
    return np.concatenate([a, b, c, a, c, d], axis=-1).reshape(-1, 3, 3)
