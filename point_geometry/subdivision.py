"""Mesh subdivision, so that vertex colours can resolve a heatmap."""

import numpy as np

from point_geometry.surface import compute_triangle_areas
from point_geometry.unique import find_unique_rows
from pointlens.utils.errors import require

_EDGE_LIMIT_DECAY = 0.8  # factor applied to the edge length limit in each iteration


def subdivide(
    vertices: np.ndarray, faces: np.ndarray, longest_edge: float, max_faces: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return vertices and faces with no edge longer than `longest_edge`.

    Subdivision stops before the face count exceeds `max_faces`. Columns of `vertices` after the
    third are interpolated. Equal vertices are merged; duplicate and zero-area faces are dropped.
    """
    require(longest_edge > 0, f"The longest edge must be above 0, not {longest_edge}.")
    vertices, faces = _merge_vertices(
        vertices[faces[compute_triangle_areas(vertices[:, :3], faces) > 0]]
    )
    faces = faces[np.sort(find_unique_rows(np.sort(faces, axis=1))[0])]
    corners = vertices[faces]
    limit = _compute_edge_lengths(corners).max(initial=0)
    while limit > longest_edge:
        limit = max(_EDGE_LIMIT_DECAY * limit, longest_edge)
        bisected = _bisect_faces(corners, limit, max_faces)
        if bisected is None:
            break
        corners = bisected
    return _merge_vertices(corners)


def _compute_edge_lengths(corners: np.ndarray) -> np.ndarray:
    edges = corners[:, [1, 2, 0], :3] - corners[..., :3]
    return np.sqrt(np.einsum("fed,fed->fe", edges, edges))


def _bisect_faces(corners: np.ndarray, limit: float, max_faces: int) -> np.ndarray | None:
    """Bisect longest edges until none exceeds `limit`. Return None above `max_faces` faces.

    The criterion depends only on the edge, so adjacent faces stay connected.
    """
    finished = []
    while len(corners):
        lengths = _compute_edge_lengths(corners)
        large = lengths.max(1) > limit
        finished.append(corners[~large])
        rows, first = np.flatnonzero(large), lengths[large].argmax(1)
        if sum(map(len, finished)) + 2 * len(rows) > max_faces:
            return None
        a, b, c = (corners[rows, (first + step) % 3] for step in range(3))
        middle = (a + b) / 2
        corners = np.concatenate([np.stack([a, middle, c], 1), np.stack([middle, b, c], 1)])
    return np.concatenate(finished)


def _merge_vertices(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = corners.reshape(-1, corners.shape[2])
    first, index = find_unique_rows(rows)
    return rows[first], index.reshape(-1, 3)
