"""Scanner-like corruptions of one cloud, for robustness tests and augmentation.

Each takes `(cloud, level, rng, up)`. Lengths are relative to the cloud's radius.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from point_geometry.cloud import NORMAL, Cloud
from point_geometry.frames import AXES, Axis

type Points = Cloud[np.ndarray]

_CAMERA_DISTANCE, _INVERSION_RADIUS = 3, 300  # in radii
_DENSITY_DECAY = 3  # the logarithm of the density falls by this much per radius


def keep_visible(cloud: Points, view_count: float, rng: Generator, up: Axis | None) -> Points:
    """Keep the points that `view_count` random cameras see, by Katz's hidden point removal."""
    from scipy.spatial import ConvexHull

    visible = []
    for _ in range(int(view_count)):
        rays = _to_unit(cloud.positions) - _CAMERA_DISTANCE * _sample_direction(rng)
        flipped = rays * (2 * _INVERSION_RADIUS / np.linalg.norm(rays, axis=1, keepdims=True) - 1)
        visible.append(ConvexHull(np.r_[flipped, [[0, 0, 0]]], qhull_options="QJ").vertices)
    return cloud[np.setdiff1d(np.concatenate(visible), len(cloud.index))]


def occlude(cloud: Points, fraction: float, rng: Generator, up: Axis | None) -> Points:
    """Remove the `fraction` of the points that lies beyond a random plane."""
    return _keep_lowest(cloud, cloud.positions @ _sample_direction(rng), 1 - fraction)


def add_outliers(cloud: Points, count: float, rng: Generator, up: Axis | None) -> Points:
    """Move `count` random points to uniform positions in the cube around the bounding sphere."""
    centre, radius = _compute_bounding_sphere(cloud.positions)
    positions = cloud.positions.copy()
    rows = rng.permutation(len(positions))[: int(count)]
    positions[rows] = centre + radius * rng.uniform(-1, 1, (len(rows), 3))
    return replace(cloud, positions=positions)


def add_noise(cloud: Points, deviation: float, rng: Generator, up: Axis | None) -> Points:
    """Add Gaussian noise with the standard `deviation` to each coordinate."""
    _, radius = _compute_bounding_sphere(cloud.positions)
    noise = rng.normal(0, deviation * radius, cloud.positions.shape)
    return replace(cloud, positions=cloud.positions + noise.astype(cloud.positions.dtype))


def vary_density(cloud: Points, fraction: float, rng: Generator, up: Axis | None) -> Points:
    """Remove a `fraction` of the points, with a density that decays along a random direction."""
    depths = _to_unit(cloud.positions) @ _sample_direction(rng)
    return _keep_lowest(cloud, _DENSITY_DECAY * depths - rng.gumbel(size=len(depths)), 1 - fraction)


def tilt(cloud: Points, degrees: float, rng: Generator, up: Axis | None) -> Points:
    """Rotate about a random horizontal axis, or any axis if `up` is None."""
    from scipy.spatial.transform import Rotation

    axis = _sample_direction(rng) * [name != up for name in AXES]
    rotate = Rotation.from_rotvec(degrees * axis / np.linalg.norm(axis), degrees=True).apply
    centre, channels = cloud.positions.mean(axis=0), dict(cloud.channels)
    if NORMAL in channels:
        channels[NORMAL] = rotate(channels[NORMAL]).astype(np.float32)
    positions = (rotate(cloud.positions - centre) + centre).astype(cloud.positions.dtype)
    return Cloud(positions, cloud.index, channels)


class Corruption(NamedTuple):
    apply: Callable[[Points, float, Generator, Axis | None], Points]
    levels: tuple[float, ...]
    """The parameter at severities 1, 2 and 3."""


CORRUPTIONS = {
    "view": Corruption(keep_visible, (3, 2, 1)),
    "occlusion": Corruption(occlude, (0.25, 0.5, 0.75)),
    "outliers": Corruption(add_outliers, (1, 10, 50)),
    "noise": Corruption(add_noise, (0.01, 0.02, 0.05)),
    "density": Corruption(vary_density, (0.25, 0.5, 0.75)),
    "tilt": Corruption(tilt, (10, 20, 45)),
}


def _sample_direction(rng: Generator) -> np.ndarray:
    direction = rng.normal(size=3)
    return direction / np.linalg.norm(direction)


def _compute_bounding_sphere(positions: np.ndarray) -> tuple[np.ndarray, float]:
    centre = positions.mean(axis=0)
    return centre, float(np.linalg.norm(positions - centre, axis=1).max())


def _to_unit(positions: np.ndarray) -> np.ndarray:
    centre, radius = _compute_bounding_sphere(positions)
    return (positions - centre) / radius


def _keep_lowest(cloud: Points, keys: np.ndarray, fraction: float) -> Points:
    return cloud[np.sort(keys.argsort()[: max(round(fraction * len(keys)), 1)])]
