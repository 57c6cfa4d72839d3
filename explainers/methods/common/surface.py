"""A mesh or a cloud as evenly spaced points, in place of the manifold mesh that papers assume."""

from functools import cached_property

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist, squareform

from point_geometry.interpolation import VertexInterpolation
from point_geometry.search.farthest import sample_farthest_points
from point_geometry.shape import Shape
from point_geometry.surface import interpolate_barycentric, sample_barycentric_weights, sample_faces
from pointlens.utils.errors import require

POINT_COUNT, CANDIDATE_COUNT = 8192, 40_000
MIN_POINTS = 16
PLANE_NEIGHBOURS, GRAPH_NEIGHBOURS = 16, 6
EPSILON = 1e-12


class UniformSurface:
    """Surface points in farthest-point order, so that every prefix is a simplification.

    They are invariant to a mesh's connectivity, winding and rotation.
    """

    def __init__(self, shape: Shape) -> None:
        candidates = np.unique(_sample_candidates(shape), axis=0)
        count = len(candidates)
        require(
            count >= MIN_POINTS, f"Expected {MIN_POINTS} different points or more, got {count}."
        )
        centred = candidates - candidates.mean(0)
        lengths = np.linalg.norm(centred, axis=1)
        self.radius, self.axes = float(lengths.max()), np.linalg.eigh(centred.T @ centred)[1]
        # Principal axes and radial order make rounding and ties invariant to rotation.
        unit, order = centred @ self.axes / self.radius, np.argsort(-lengths)
        batch = torch.from_numpy(unit[order]).float()[None]
        selected = order[sample_farthest_points(batch, min(POINT_COUNT, count))[0].numpy()]
        self.positions = candidates[selected]  # in the shape's coordinates
        self.points = unit[selected]  # along the principal axes, in units of `radius`

    def query_neighbours(self, count: int, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `(count, k)` distances and indices for the first points, self included."""
        return KDTree(self.points).query(self.points[:count], min(k, len(self.points)))

    @cached_property
    def spacing(self) -> float:
        """The median nearest-neighbour distance."""
        return float(np.median(self.query_neighbours(len(self.points), 2)[0][:, 1]))

    @cached_property
    def frames(self) -> np.ndarray:
        """`(N, 3, 3)`, whose columns are each point's normal and two tangents."""
        patches = self.points[self.query_neighbours(len(self.points), PLANE_NEIGHBOURS)[1]]
        patches -= patches.mean(1, keepdims=True)
        return np.linalg.eigh(patches.mT @ patches).eigenvectors

    @property
    def normals(self) -> np.ndarray:
        return self.frames[..., 0]  # with either sign

    def build_adjacency(self, count: int) -> np.ndarray:
        """Return the adjacency matrix of a connected k-NN graph on the first `count` points."""
        nodes = self.points[:count]
        neighbours = KDTree(nodes).query(nodes, GRAPH_NEIGHBOURS + 1)[1]
        adjacency = np.zeros((len(neighbours), len(neighbours)), bool)
        np.put_along_axis(adjacency, neighbours[:, 1:], True, axis=1)
        if connected_components(adjacency, directed=False)[0] > 1:
            adjacency[minimum_spanning_tree(np.triu(squareform(pdist(nodes)))).nonzero()] = True
        return adjacency | adjacency.T

    def interpolate(self, values: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Interpolate `values` on the first points to `(M, 3)` `targets`. A NaN row gets NaN."""
        valid = np.isfinite(targets).all(1)
        return VertexInterpolation(self.positions[: len(values)], targets, valid)(values)


def bin_values(values: np.ndarray, bins: int) -> np.ndarray:
    """Return `(..., bins)` linear weights of the two bins nearest to each value in [0, 1]."""
    scaled = (values.clip(0, 1) * (bins - 1)).astype(np.float32)
    return (1 - np.abs(scaled[..., None] - np.arange(bins, dtype=np.float32))).clip(0)


def normalize_range(values: np.ndarray) -> np.ndarray:
    """Rescale `values` to [0, 1]."""
    return (values - values.min()) / max(np.ptp(values), EPSILON)


def _sample_candidates(shape: Shape) -> np.ndarray:
    rng = np.random.default_rng(0)
    if shape.faces is None:
        points = shape.vertices[shape.valid]
        is_large = len(points) > CANDIDATE_COUNT
        return rng.choice(points, CANDIDATE_COUNT, replace=False) if is_large else points
    faces = sample_faces(shape.vertices, shape.faces, CANDIDATE_COUNT, rng)
    weights = sample_barycentric_weights(CANDIDATE_COUNT, rng)
    return interpolate_barycentric(shape.vertices[faces], weights)
