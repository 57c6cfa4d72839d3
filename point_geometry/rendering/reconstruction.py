"""Surface reconstruction for sparse clouds, from their Delaunay tetrahedralisation."""

import numpy as np

from point_geometry.frames import normalise
from point_geometry.rendering.splatting import NEIGHBOUR_COUNT
from point_geometry.surface import compute_longest_edges, compute_triangle_areas

# In neighbour radii.
_MAX_EDGES = np.array([1.55, 1.1, 1.5, 2.0])  # by the number of corners on a thin part
_MAX_THIN_FACE_WIDTH = 0.3
_RADIUS_RANGE = (0.8, 1.5)  # relative to the median, so that an outlier gets no long faces
_LINEAR_RATIO = 0.17  # of a neighbourhood's second principal variance to its first
_VOTING_NEIGHBOURS = 5


def reconstruct_surface(points: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the faces that `points` support, and the `(N,)` mask of the points of thin parts.

    A face must be short relative to the neighbour `radii`. Where a neighbourhood is a line, as on
    a table leg or a LiDAR scan line, only faces that lie along that line are kept.
    """
    from scipy.spatial import Delaunay, KDTree

    if len(points) <= NEIGHBOUR_COUNT or not np.ptp(points, axis=0).any():
        return np.empty((0, 3), np.int64), np.ones(len(points), bool)
    neighbours = KDTree(points).query(points, NEIGHBOUR_COUNT)[1]
    offsets = points[neighbours] - points[neighbours].mean(1, keepdims=True)
    _, middle, largest = np.linalg.eigvalsh(offsets.mT @ offsets).T
    is_thin = (middle < _LINEAR_RATIO * largest)[neighbours[:, :_VOTING_NEIGHBOURS]].mean(1) > 0.5
    median = np.median(radii)
    radii = radii.clip(*median * np.array(_RADIUS_RANGE))

    cells = Delaunay(normalise(points, np.float64), qhull_options="QJ")  # QJ allows planar input
    # Each shared face is taken once, from the cell with the higher index.
    cell, corner = np.nonzero(cells.neighbors < np.arange(len(cells.neighbors))[:, None])
    faces = cells.simplices[cell[:, None], (corner[:, None] + (1, 2, 3)) % 4]
    lengths = compute_longest_edges(points, faces)
    is_narrow = 2 * compute_triangle_areas(points, faces) < _MAX_THIN_FACE_WIDTH * median * lengths
    thin_counts = is_thin[faces].sum(1)
    keep = lengths < _MAX_EDGES[thin_counts] * radii[faces].mean(1)
    keep &= is_narrow | (thin_counts == 0)
    # A face between two closed cells is never visible. Bin 0 counts the outside.
    sides = np.stack([cell, cells.neighbors[cell, corner]])[:, keep] + 1
    is_closed = (np.bincount(sides.ravel())[sides] == 4) & (sides > 0)
    is_isolated = np.bincount(faces[keep].ravel(), minlength=len(points)) == 0
    return faces[keep][~is_closed.all(0)], is_thin | is_isolated
