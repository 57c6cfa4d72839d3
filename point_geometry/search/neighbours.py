"""Nearest neighbours among positions or features, without an N×N matrix for large N."""

import numpy as np
import torch
from torch import Tensor

from point_geometry.search.kernels import (
    allocate_products,
    compute_squared_norms,
    find_knn_3d,
    find_knn_from_products,
)
from pointlens.utils.compute import (
    SampleFunction,
    matmul_float32,
    to_array,
    use_gpu_kernel,
    use_kernels,
)
from pointlens.utils.errors import require
from pointlens.utils.simd import LANES
from pointlens.utils.threads import get_worker_count, parallel_map

MAX_DEVICE_DISTANCES = 2**26
MIN_TREE_POINTS = 2**14
"""With this many points and queries, a k-d tree is faster than brute force."""
MAX_TRITON_POINTS = 2**14
"""The kernel compares distances to 18 bits at 1024 points, and to one bit fewer per doubling."""
MAX_TRITON_CHANNELS = 128


def find_knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
    """Find each query's nearest points. Autocast and TF32 do not reduce the precision.

    Args:
        queries: `(B, Q, C)`.
        points: `(B, N, C)`.
        k: The neighbour count, from 1 to N.

    Returns:
        `(B, Q, k)` indices into `points`, in no particular order.
    """
    require(0 < k <= points.shape[1], f"Cannot find {k} neighbours in {points.shape[1]} points.")
    _, point_count, channel_count = points.shape
    fits_kernel = point_count <= MAX_TRITON_POINTS and channel_count <= MAX_TRITON_CHANNELS
    if fits_kernel and use_gpu_kernel(_check_triton, points, channel_count):
        return _search_triton(queries.to(points.dtype), points, k)
    dtype = torch.promote_types(points.dtype, torch.float32)
    queries, points = queries.detach().to(dtype), points.detach().to(dtype)
    if not use_kernels(points):
        return _search_generic(queries, points, k)
    result = np.empty((*queries.shape[:2], k), np.int64)
    if channel_count == 3:
        clouds = zip(to_array(queries), to_array(points), result, strict=True)
        parallel_map(lambda cloud: _search_positions(*cloud), clouds)
    else:
        with torch.autocast("cpu", enabled=False):
            for cloud in zip(queries, points, result, strict=True):
                _search_features(*cloud)
    return torch.from_numpy(result)


def gather_points(values: Tensor, index: Tensor) -> Tensor:
    """Return the rows of `(B, N, C)` values at `(B, ...)` indices, as `(B, ..., C)`."""
    batch_size, count, channels = values.shape
    offsets = torch.arange(0, batch_size * count, count, device=index.device)
    rows = (index.flatten(1) + offsets.unsqueeze(1)).flatten()
    return values.reshape(-1, channels).index_select(0, rows).view(*index.shape, channels)


def _search_positions(queries: np.ndarray, points: np.ndarray, result: np.ndarray) -> None:
    large = min(len(queries), len(points)) >= MIN_TREE_POINTS
    if large and np.isfinite(queries).all() and np.isfinite(points).all():
        from scipy.spatial import KDTree  # slow to import

        indices = KDTree(points).query(queries, result.shape[1], workers=get_worker_count())[1]
        result[:] = indices.reshape(result.shape)
    else:
        find_knn_3d(queries, points, result)


def _search_features(queries: Tensor, points: Tensor, result: np.ndarray) -> None:
    query_norms, norms = (compute_squared_norms(to_array(x)) for x in (queries, points))
    window = allocate_products(len(points), queries.is_set_to(points))
    for start in range(0, len(queries), LANES):
        block, offset = queries[start : start + LANES], start % len(window)
        products = torch.from_numpy(window[offset : offset + len(block), : len(points)])
        for columns in slice(start - offset), slice(start, None):
            torch.mm(block, points[columns].T, out=products[:, columns])
        find_knn_from_products(window, start, query_norms, norms, result)


def _search_generic(queries: Tensor, points: Tensor, k: int) -> Tensor:
    norms = points.square().sum(2).unsqueeze(1)
    rows = max(MAX_DEVICE_DISTANCES // norms.numel(), 1)
    products = (matmul_float32(block, points.mT) for block in queries.split(rows, 1))
    scores = (torch.sub(norms, block, alpha=2, out=block) for block in products)
    return torch.cat([s.topk(k, largest=False, sorted=False).indices for s in scores], 1)


def _search_triton(queries: Tensor, points: Tensor, k: int) -> Tensor:
    from point_geometry.search import triton_kernels

    return triton_kernels.find_knn(queries, points, k)


def _check_triton(sample: SampleFunction, channel_count: int) -> None:
    points = sample(2, 333, channel_count)
    points[:, 32:256:32] = points[:, :1]  # duplicates in one tile column force a second scan
    exact = points.double()
    distances = (
        (gather_points(exact, indices) - exact.unsqueeze(2)).square().sum(3).sort().values
        for indices in (_search_triton(points, points, 20), _search_generic(exact, exact, 20))
    )
    torch.testing.assert_close(*distances, rtol=1e-4, atol=0)
