"""Meshing, then Taubin smoothing along the mesh's edges."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import Delaunay, KDTree
from torch import Tensor

from smoothing.flow import Flow

PATCH_SIZE = 20


@dataclass(frozen=True)
class MeshFlow(Flow):
    """The mesh is built once, by projection: Delaunay triangles in each point's tangent plane."""

    def iterate_levels(self, points: Tensor) -> Iterator[Tensor]:
        flat = points.cpu().double().flatten(0, 1).numpy()
        edges = sparse.block_diag(
            [_build_adjacency(cloud) for cloud in np.split(flat, len(points))], "csr"
        )
        averaging = sparse.diags_array(1 / edges.sum(1)) @ edges
        for _ in self.neighbours:
            for rate in (self.erosion, -self.dilation) * self.iterations:
                flat = flat + rate * (averaging @ flat - flat)
            yield torch.from_numpy(flat).to(points).view_as(points)


def _build_adjacency(cloud: np.ndarray) -> sparse.csr_array:
    patches = KDTree(cloud).query(cloud, min(PATCH_SIZE, len(cloud)))[1]
    pairs = []
    for patch in patches:
        centred = cloud[patch] - cloud[patch].mean(0)
        plane = np.linalg.eigh(centred.T @ centred).eigenvectors[:, 1:]
        # QJ joggles the input, so that a straight patch has triangles too.
        starts, others = Delaunay(centred @ plane, qhull_options="QJ").vertex_neighbor_vertices
        pairs += [(patch[0], patch[other]) for other in (1, *others[: starts[1]])]
    edges = sparse.coo_array((np.ones(len(pairs)), np.transpose(pairs)), (len(cloud),) * 2)
    return (edges + edges.T > 0).astype(float)
