"""Measuring and sampling the surface of a triangle mesh."""

from collections.abc import Iterator

import numpy as np

_CHUNK_FACES = 2**16


def compute_triangle_areas(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return `(F,)` areas, 0 for faces with a missing vertex."""
    with np.errstate(invalid="ignore"):
        doubled = [
            np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
            for edges in _iterate_edge_chunks(vertices, faces)
        ]
    return np.nan_to_num(np.concatenate(doubled), posinf=0) / 2


def compute_longest_edges(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return the `(F,)` lengths of each face's longest edge."""
    blocks = _iterate_edge_chunks(vertices, faces)
    return np.concatenate([np.linalg.norm(edges, axis=2).max(axis=1) for edges in blocks])


def sample_faces(
    vertices: np.ndarray, faces: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `(count, 3)` faces, drawn in proportion to area."""
    return faces[_sample_weighted(compute_triangle_areas(vertices, faces), count, rng)]


def sample_barycentric_weights(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `(count, 3)` barycentric coordinates, uniform over a triangle."""
    return rng.dirichlet(np.ones(3), count)


def interpolate_barycentric(corners: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Interpolate `(N, 3, C)` vertex values with `(N, 3)` weights, in float64."""
    origin = corners[:, :1].astype(np.float64)
    return origin[:, 0] + np.einsum("nc,ncd->nd", weights, corners - origin)


def _iterate_edge_chunks(vertices: np.ndarray, faces: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(faces), _CHUNK_FACES):
        corners = vertices[faces[start : start + _CHUNK_FACES]].astype(np.float64, copy=False)
        yield corners[:, [1, 2, 0]] - corners


def _sample_weighted(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw indices by descending a sum tree, with a new random number at each level.

    With a cumulative sum, rounding in one weight shifts all later boundaries, so a change of
    units or origin would change the selected faces far more often.
    """
    levels = []
    while len(weights) > 1:
        levels.append(np.pad(weights, (0, len(weights) % 2)).reshape(-1, 2))
        weights = levels[-1].sum(axis=1)
    indices = np.zeros(count, dtype=np.intp)
    for level in reversed(levels):
        left, right = level[indices].T
        indices = 2 * indices + (rng.random(count) >= left / (left + right))
    return indices
