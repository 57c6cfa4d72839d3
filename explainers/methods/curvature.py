"""Centre-surround saliency (Lee et al. 2005): a comparator that ignores the model."""

import numpy as np
import torch
from torch import Tensor

from explainers.methods.common.comparator import Comparator
from explainers.methods.common.surface import UniformSurface
from point_geometry.search.neighbours import find_knn, gather_points
from point_geometry.shape import Shape

FIT_NEIGHBOURS, MIN_SURROUND, SURROUND_FRACTION = 16, 128, 1 / 16
SCALES = (2, 3, 4, 5, 6)


class Curvature(Comparator):
    """Centre-surround difference of the mean curvature, summed over five scales."""

    def saliency(self, shape: Shape, points: np.ndarray) -> np.ndarray:
        surface = UniformSurface(shape)
        values = _compute_centre_surround(torch.from_numpy(surface.points).float()[None])
        return surface.interpolate(values[0].numpy(), points)


def _compute_centre_surround(points: Tensor) -> Tensor:
    neighbours, offsets = _find_neighbour_offsets(points, FIT_NEIGHBOURS)
    curvature = _estimate_mean_curvature(offsets)
    surround_count = max(MIN_SURROUND, int(SURROUND_FRACTION * points.shape[1]))
    index, offsets = _find_neighbour_offsets(points, surround_count)
    distances, curvatures = offsets.square().sum(3), _gather(curvature, index)
    # The paper's unit, 0.3% of the diagonal, is finer than a sparse cloud resolves.
    diagonal = (points.amax(1) - points.amin(1)).norm(dim=1)
    spacing = distances.topk(2, largest=False).values[..., 1].sqrt().mean(1)
    unit = torch.maximum(0.003 * diagonal, 0.5 * spacing).view(-1, 1, 1)

    def blur_curvature(scale: int) -> Tensor:
        weights = (-distances / (2 * (scale * unit) ** 2)).softmax(2)
        return (weights * curvatures).sum(2)

    maps = [(blur_curvature(scale) - blur_curvature(2 * scale)).abs() for scale in SCALES]
    return torch.stack([_suppress_peaks(values, neighbours) for values in maps]).sum(0)


def _find_neighbour_offsets(points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    index = find_knn(points, points, min(k, points.shape[1]))
    return index, gather_points(points, index) - points.unsqueeze(2)


def _gather(values: Tensor, index: Tensor) -> Tensor:
    return gather_points(values.unsqueeze(2), index).squeeze(3)


def _estimate_mean_curvature(offsets: Tensor) -> Tensor:
    """Return the distance to the fitted plane over the squared extent. Normals have no sign."""
    mean = offsets.mean(2, keepdim=True)
    normal = torch.linalg.eigh((offsets - mean).mT @ (offsets - mean)).eigenvectors[..., 0]
    height = (mean.squeeze(2) * normal).sum(2).abs()
    return 2 * height / offsets.square().sum(3).mean(2).clamp(min=1e-12)


def _suppress_peaks(values: Tensor, neighbours: Tensor) -> Tensor:
    """Apply Itti's normalization, which suppresses a map with many similar peaks."""
    values = values / values.amax(1, keepdim=True).clamp(min=1e-12)
    peaks = (values >= _gather(values, neighbours).amax(2)) & (values < 1)
    mean_peak = (values * peaks).sum(1, keepdim=True) / peaks.sum(1, keepdim=True).clamp(min=1)
    return values * (1 - mean_peak) ** 2
