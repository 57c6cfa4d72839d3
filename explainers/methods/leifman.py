"""Surface regions of interest (Leifman, Shtrom and Tal 2012)."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import pdist, squareform

from explainers.methods.common.comparator import Comparator
from explainers.methods.common.surface import EPSILON, UniformSurface, bin_values, normalize_range
from point_geometry.shape import Shape

NODE_COUNT = 2048
SUPPORTS = (1 / 64, 1 / 32, 1 / 16)  # fraction of the surface in a spin image, per scale
MIN_SUPPORT, BINS = 16, 8
SIMILAR_FRACTION, FOCUS_FRACTION = 0.05, 0.2
# Lengths are in units of the longest geodesic.
DISTANCE_WEIGHT, FALLOFF, LIMB_LENGTH = 3, 0.05, 0.1
MIN_LIMB_NODES = 32  # fewer may lie to one side by chance
TIP_WIDTH = 1.6  # of a neighbourhood, in its radii: 1 at a rod's end, and 2 on a plane


class Leifman(Comparator):
    """Distinct surface regions, their surroundings, and extremities."""

    def saliency(self, shape: Shape, points: np.ndarray) -> np.ndarray:
        surface = UniformSurface(shape)
        geodesics = _compute_geodesics(surface)
        scales = [_compute_distinctness(surface, geodesics, i) for i in range(len(SUPPORTS))]
        distinct = normalize_range(np.mean(scales, axis=0))
        tips = _find_extremities(geodesics)
        foci = np.flatnonzero(distinct >= np.quantile(distinct, 1 - FOCUS_FRACTION))
        to_foci = geodesics[:, foci]
        association = distinct[foci[to_foci.argmin(1)]] * _compute_falloff(to_foci.min(1))
        extremity = _compute_falloff(geodesics[:, tips].min(1, initial=np.inf))
        return surface.interpolate(np.maximum((distinct + association) / 2, extremity), points)


def _compute_falloff(distance: np.ndarray) -> np.ndarray:
    return np.exp(-((distance / FALLOFF) ** 2) / 2)


def _compute_geodesics(surface: UniformSurface) -> np.ndarray:
    edges = squareform(pdist(surface.points[:NODE_COUNT])) * surface.build_adjacency(NODE_COUNT)
    lengths = dijkstra(csr_array(edges))
    return lengths / lengths.max()


def _compute_distinctness(surface: UniformSurface, geodesics: np.ndarray, scale: int) -> np.ndarray:
    """Return each node's mean distance to its most similar nodes. A scale halves the nodes."""
    count = len(geodesics) >> scale
    support = max(int(SUPPORTS[scale] * len(surface.points)), MIN_SUPPORT << scale)
    descriptors = _build_gaussian_pyramids(_compute_spin_images(surface, count, support))
    dissimilarity = squareform(pdist(descriptors, "cityblock"))
    dissimilarity /= 1 + DISTANCE_WEIGHT * geodesics[:count, :count]
    similar = max(int(SIMILAR_FRACTION * count), 1)
    mean = np.partition(dissimilarity, similar)[:, : similar + 1].sum(1) / similar  # self adds 0
    return surface.interpolate(1 - np.exp(-mean), surface.positions[: len(geodesics)])


def _compute_spin_images(surface: UniformSurface, count: int, support: int) -> np.ndarray:
    """Return `(count, BINS, BINS)` histograms of radial distance and height."""
    lengths, neighbours = surface.query_neighbours(count, support)
    radius = np.median(lengths[:, -1])
    offsets = surface.points[neighbours] - surface.points[:count, None]
    heights = np.abs(np.einsum("nkc,nc->nk", offsets, surface.normals[:count]))
    radial = np.sqrt((lengths**2 - heights**2).clip(0))
    inside = bin_values(radial / radius, BINS) * (lengths <= radius)[..., None]
    images = inside.mT @ bin_values(heights / radius, BINS)
    return images / images.sum((1, 2), keepdims=True).clip(EPSILON)


def _build_gaussian_pyramids(images: np.ndarray) -> np.ndarray:
    """Return flattened Gaussian pyramids, whose L1 distance is the diffusion distance."""
    levels = [images]
    while levels[-1].shape[1] > 1:
        levels.append(gaussian_filter(levels[-1], (0, 1, 1))[:, ::2, ::2])
    return np.concatenate([level.reshape(len(images), -1) for level in levels], axis=1)


def _find_extremities(geodesics: np.ndarray) -> list[int]:
    """Return the local maxima of total geodesic distance whose neighbourhood is one-sided."""
    min_count = min(MIN_LIMB_NODES, len(geodesics) - 1)
    radii = np.partition(geodesics, min_count)[:, min_count, None].clip(LIMB_LENGTH)
    total_distance, nearby = geodesics.sum(1), geodesics <= radii
    return [
        node
        for node in np.flatnonzero(total_distance >= (nearby * total_distance).max(1)).tolist()
        if geodesics[np.ix_(nearby[node], nearby[node])].max()
        < TIP_WIDTH * geodesics[node, nearby[node]].max()
    ]
