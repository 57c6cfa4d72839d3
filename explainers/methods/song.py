"""Mesh saliency by spectral processing (Song, Liu, Martin and Rosin 2014)."""

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.spatial.distance import pdist, squareform

from explainers.methods.common.comparator import Comparator
from explainers.methods.common.surface import EPSILON, UniformSurface
from point_geometry.shape import Shape

NODE_COUNT = 1024
SPECTRUM_WINDOW = 9
SCALES = (1, 2, 3, 4, 5)  # variances, in squared spacings
SCALE_FACTOR = 2
SMOOTHING_NEIGHBOURS = 256
BLUR_COUNT = 3


class Song(Comparator):
    """The change that smoothing causes in the irregular part of the log-Laplacian spectrum."""

    def saliency(self, shape: Shape, points: np.ndarray) -> np.ndarray:
        surface = UniformSurface(shape)
        adjacency = surface.build_adjacency(NODE_COUNT)
        variances = {*SCALES, *(SCALE_FACTOR * scale for scale in SCALES)}
        maps = {
            v: _compute_irregularity(_smooth_along_normals(surface, v), adjacency)
            for v in variances
        }
        change = np.sum([np.abs(maps[SCALE_FACTOR * v] - maps[v]) for v in SCALES], axis=0)
        for _ in range(BLUR_COUNT):
            change = (change + adjacency @ change) / (1 + adjacency.sum(1))
        return surface.interpolate(np.log(change + EPSILON), points)


def _smooth_along_normals(surface: UniformSurface, variance: float) -> np.ndarray:
    """Return the smoothed nodes. Tangential motion would only measure the sampling."""
    lengths, neighbours = surface.query_neighbours(NODE_COUNT, SMOOTHING_NEIGHBOURS)
    weights = np.exp(-((lengths / surface.spacing) ** 2) / (2 * variance))
    nodes, normals = surface.points[:NODE_COUNT], surface.normals[:NODE_COUNT]
    sums = np.einsum("nk,nkc->nc", weights, surface.points[neighbours])
    means = sums / weights.sum(1, keepdims=True)
    return nodes + normals * ((means - nodes) * normals).sum(1, keepdims=True)


def _compute_irregularity(nodes: np.ndarray, adjacency: np.ndarray) -> np.ndarray:
    """Return the log spectrum's deviation from its running mean, in the spatial domain."""
    weights = adjacency / squareform(pdist(nodes, "sqeuclidean")).clip(EPSILON)
    degrees = weights.sum(1)
    weights /= np.sqrt(np.outer(degrees, degrees))
    frequencies, eigenvectors = np.linalg.eigh(np.eye(len(nodes)) - weights)
    spectrum = np.log(frequencies[1:].clip(EPSILON))  # the first eigenvalue is 0
    eigenvectors = eigenvectors[:, 1:]
    trend = uniform_filter1d(spectrum, SPECTRUM_WINDOW, mode="nearest")
    deviation = np.abs(spectrum - trend)
    return np.einsum("nf,nf,f->n", eigenvectors, weights @ eigenvectors, np.exp(deviation))
