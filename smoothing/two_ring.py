"""The paper's neighbourhood: a point's K nearest and their K nearest, without the point itself."""

import numpy as np
import torch
from torch import Tensor

from point_geometry.search.neighbours import find_knn
from pointlens.utils.compute import matmul_float32, to_array, use_kernels
from smoothing import curvature_kernels


def average_two_ring(points: Tensor, k: int, values: Tensor) -> Tensor:
    """Return the mean of `(B, N, C)` values over the two-ring of each of the `points`."""
    members = _find_members(points, k).to(values.dtype)
    return matmul_float32(members, values) / members.sum(2, keepdim=True)


def _find_members(points: Tensor, k: int) -> Tensor:
    batch_size, count, _ = points.shape
    if use_kernels(points):
        bits = np.stack([curvature_kernels.find_two_rings(cloud, k) for cloud in to_array(points)])
        return torch.from_numpy(np.unpackbits(bits.view(np.uint8), 2, count, "little"))
    ring = points.new_zeros(
        batch_size, count, count, dtype=torch.float16 if points.is_cuda else None
    )
    ring.scatter_(2, find_knn(points, points, k + 1), 1)
    members = ring @ ring > 0
    members.diagonal(dim1=1, dim2=2).zero_()
    return members
