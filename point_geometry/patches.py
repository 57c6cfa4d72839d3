"""Extraction of a small region from one cloud, and its insertion into another."""

from dataclasses import replace
from typing import TypedDict

import numpy as np

from point_geometry.cloud import Cloud

_DIRECTION_COUNT = 400


class Patch(TypedDict):
    """A region of a cloud, as JSON values."""

    positions: list[list[float]]
    channels: dict[str, list[list[float]]]
    fraction: float
    """Of the source cloud's points."""
    direction: list[float]
    """The unit vector along which the region protrudes farthest from the remaining points."""
    extent: float
    """The maximum projection of the remaining points on `direction`."""


def sample_random_patch(positions: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of the `size` points nearest to a random one of `(N, 3)` `positions`."""
    return np.linalg.norm(positions - rng.choice(positions), axis=1).argsort()[:size]


def extract_patch(cloud: Cloud[np.ndarray], indices: np.ndarray) -> Patch:
    """Return the points of `cloud` at `indices`, which must not cover the whole cloud."""
    directions = np.random.default_rng(0).normal(size=(_DIRECTION_COUNT, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    projections = cloud.positions @ directions.T
    extents = np.delete(projections, indices, axis=0).max(axis=0)
    best = (projections[indices].max(axis=0) - extents).argmax()
    return Patch(
        positions=cloud.positions[indices].tolist(),
        channels={name: values[indices].tolist() for name, values in cloud.channels.items()},
        fraction=len(indices) / len(cloud.positions),
        direction=directions[best].tolist(),
        extent=float(extents[best]),
    )


def insert_patch(
    cloud: Cloud[np.ndarray], patch: Patch, rng: np.random.Generator, attached: bool = False
) -> Cloud[np.ndarray]:
    """Replace random points of `cloud` with `patch`, resampled to the same fraction of points.

    The patch keeps its coordinates or, if `attached`, protrudes from `cloud` as far as it did
    from its source. Channels that the patch lacks keep the replaced points' values.
    """
    positions = cloud.positions.copy()
    channels = {name: values.copy() for name, values in cloud.channels.items()}
    count = max(round(patch["fraction"] * len(positions)), 1)
    rows = rng.permutation(len(positions))[:count]
    source = np.resize(rng.permutation(len(patch["positions"])), count)
    direction = np.array(patch["direction"])
    offset = ((positions @ direction).max() - patch["extent"]) * direction if attached else 0
    positions[rows] = np.array(patch["positions"])[source] + offset
    for name in channels.keys() & patch["channels"].keys():
        channels[name][rows] = np.array(patch["channels"][name])[source]
    return replace(cloud, positions=positions, channels=channels)
