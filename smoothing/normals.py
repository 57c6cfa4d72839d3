"""Normals that follow the surface as its points move."""

import torch
from torch import Tensor

from point_geometry.search.neighbours import find_knn, gather_points

NEIGHBOURS = 16


def transport_normals(points: Tensor, normals: Tensor, moved: Tensor) -> Tensor:
    """Return `(B, M, N, 3)` normals for M `moved` copies of `(B, N, 3)` points.

    Two tangents of each point are transported by the motion of its neighbours.
    """
    neighbours = find_knn(points, points, min(NEIGHBOURS, points.shape[1]))
    reference_axis = torch.nn.functional.one_hot(normals.abs().argmin(2), 3).to(normals)
    first = torch.nn.functional.normalize(normals.cross(reference_axis, dim=2), dim=2)
    tangents = torch.stack([first, normals.cross(first, dim=2)], 2)
    patch = gather_points(points, neighbours)
    local = tangents @ (patch - patch.mean(2, keepdim=True)).mT  # (B, N, 2, K)
    covariance = local @ local.mT
    damping = 1e-3 * local.square().sum((2, 3), keepdim=True) + 1e-20
    coefficients = (
        torch.linalg.inv(covariance + damping * torch.eye(2, device=points.device)) @ local
    )
    result = []
    for cloud in moved.detach().unbind(1):
        transported = tangents + coefficients @ gather_points(cloud - points, neighbours)
        result.append(transported[:, :, 0].cross(transported[:, :, 1], dim=2))
    return torch.nn.functional.normalize(torch.stack(result, 1), dim=3)
