"""Cluster-based point set saliency (Tasse, Kosinka and Dodgson 2015)."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist, squareform

from explainers.methods.common.comparator import Comparator
from explainers.methods.common.surface import EPSILON, UniformSurface, bin_values, normalize_range
from point_geometry.shape import Shape

NEIGHBOURS, BINS = 24, 11
MAX_CLUSTERS, MIN_MEMBERS = 256, 8
CANDIDATES, ITERATIONS = 6, 5  # of the clustering
DISTANCE_WEIGHT = 3
BANDWIDTH = 0.25  # of the mean distance between descriptors
VARIANCE_WEIGHT = 0.5


class Tasse(Comparator):
    """Uniqueness of surface clusters, minus the spatial variance of similar clusters."""

    def saliency(self, shape: Shape, points: np.ndarray) -> np.ndarray:
        surface = UniformSurface(shape)
        features = _compute_fpfh(surface)
        membership = _fit_fuzzy_clusters(surface.points, features)
        centres, means = _average(membership, surface.points), _average(membership, features)
        costs, distances = _compute_chi_squared(means[:, None], means), squareform(pdist(centres))
        contrast = costs / (1 + DISTANCE_WEIGHT * distances / distances.max())
        uniqueness = 1 - np.exp(-contrast.mean(1))
        affinity = np.exp(-costs / max(BANDWIDTH * costs.mean(), EPSILON))
        variance = _average(affinity, centres**2).sum(1) - (_average(affinity, centres) ** 2).sum(1)
        clusters = normalize_range(uniqueness) + VARIANCE_WEIGHT * normalize_range(-variance)
        return surface.interpolate(membership @ clusters, points)


def _average(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `(C, D)` means of `(N, D)` values under each column of `(N, C)` weights."""
    return weights.T @ values / weights.sum(0)[:, None].clip(EPSILON)


def _compute_chi_squared(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return ((a - b) ** 2 / (a + b + EPSILON)).sum(-1)


def _compute_fpfh(surface: UniformSurface) -> np.ndarray:
    """Return `(N, 3 * BINS)` fast point feature histograms, invariant to the normals' signs."""
    lengths, neighbours = surface.query_neighbours(len(surface.points), NEIGHBOURS + 1)
    lengths, neighbours = lengths[:, 1:].clip(EPSILON), neighbours[:, 1:]
    directions = (surface.points[neighbours] - surface.points[:, None]) / lengths[..., None]
    u, other = surface.normals[:, None], surface.normals[neighbours]
    v = np.cross(directions, u)
    v /= np.linalg.norm(v, axis=2, keepdims=True).clip(EPSILON)
    twist, rise, along, across = (
        np.abs((a * b).sum(2))
        for a, b in ((v, other), (u, directions), (u, other), (np.cross(u, v), other))
    )
    angles = np.stack([twist, rise, np.arctan2(across, along) / (np.pi / 2)], axis=2)
    histograms = bin_values(angles, BINS).mean(1).reshape(len(neighbours), -1)
    weights = 1 / lengths / (1 / lengths).sum(1, keepdims=True)
    return (histograms + np.einsum("nk,nkf->nf", weights, histograms[neighbours])) / 2


def _fit_fuzzy_clusters(points: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return `(N, C)` memberships from fuzzy c-means on position and descriptor."""
    count = min(MAX_CLUSTERS, len(points) // MIN_MEMBERS)
    centres, means = points[:count], features[:count]
    for _ in range(ITERATIONS):
        distances, neighbours = KDTree(centres).query(points, min(CANDIDATES, count))
        terms = distances**2, _compute_chi_squared(features[:, None], means[neighbours])
        costs = np.sum([term / (term.mean() + EPSILON) for term in terms], axis=0)
        weights, membership = 1 / (costs + EPSILON), np.zeros((len(points), count))
        np.put_along_axis(membership, neighbours, weights / weights.sum(1, keepdims=True), axis=1)
        centres, means = _average(membership**2, points), _average(membership**2, features)
    return membership
