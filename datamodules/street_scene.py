"""Generated LiDAR scans of a street, by casting rays at boxes and ellipsoids."""

import math
from typing import NamedTuple

import numpy as np

from point_geometry.boxes import to_box_frame

CLASS_NAMES = ("car", "pedestrian")
SENSOR_HEIGHT, MAX_X, MAX_Y = 1.7, 25.6, 12.8
_AZIMUTHS, _ELEVATIONS = np.radians(np.linspace(-45, 45, 300)), np.radians(np.linspace(-20, 4, 48))
_RANGE_NOISE, _MIN_VISIBLE_POINTS = 0.01, 10


class _Part(NamedTuple):
    """A solid in fractions of its object's size, with z from 0 on the ground."""

    centre: tuple[float, float, float]
    size: tuple[float, float, float]
    intensity: float
    is_ellipsoid: bool = False


_WHEELS = [
    _Part((x, y, 0.22), (0.16, 0.22, 0.44), 0.05, True) for x in (-0.3, 0.3) for y in (-0.46, 0.46)
]
_OBJECTS = {  # by name: the count's upper bound, the mean size, and the parts
    "car": (
        3,
        (4.2, 1.8, 1.5),
        [
            _Part((0, 0, 0.4), (1, 0.96, 0.42), 0.5),
            _Part((-0.06, 0, 0.8), (0.48, 0.84, 0.4), 0.3),
            *_WHEELS,
        ],
    ),
    "pedestrian": (
        3,
        (0.7, 0.7, 1.75),
        [
            _Part((0, 0, 0.93), (0.32, 0.28, 0.14), 0.4, True),
            _Part((0, 0, 0.66), (0.36, 0.56, 0.38), 0.3),
            *(_Part((0.15 * s, 0.16 * s, 0.24), (0.22, 0.22, 0.48), 0.2) for s in (-1, 1)),
            *(_Part((-0.1 * s, 0.4 * s, 0.62), (0.18, 0.16, 0.4), 0.3, True) for s in (-1, 1)),
        ],
    ),
    "pole": (3, (0.2, 0.2, 3.0), [_Part((0, 0, 0.5), (1, 1, 1), 0.4)]),
    "bush": (2, (1.6, 1.3, 1.3), [_Part((0, 0, 0.45), (1, 1, 1), 0.3, True)]),
    "container": (1, (2.2, 1.4, 1.3), [_Part((0, 0, 0.5), (1, 1, 1), 0.5)]),
}


def generate_street_scan(seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Generate one scan with cars, pedestrians and unlabelled clutter.

    Returns:
        `(N, 4)` points with x, y, z and intensity, in metres from the sensor, and `(D, 8)` visible
        objects: a box, then the index in `CLASS_NAMES`.
    """
    generator = np.random.default_rng(seed)
    azimuths, elevations = (angles.ravel() for angles in np.meshgrid(_AZIMUTHS, _ELEVATIONS))
    rays = np.stack([np.cos(azimuths), np.sin(azimuths), np.tan(elevations)], 1)
    depths = SENSOR_HEIGHT / (-rays[:, 2]).clip(1e-9)  # of the ground
    intensities, owners = np.full(len(rays), 0.15), np.full(len(rays), -1)
    objects = _place_objects(generator)
    for index, (name, box) in enumerate(objects):
        half_angle = math.asin(min(np.hypot(*box[3:5]) / 2 / np.hypot(*box[:2]), 1))
        (near,) = np.nonzero(np.abs(azimuths - math.atan2(box[1], box[0])) <= half_angle)
        origin = to_box_frame(np.zeros(3), box) / box[3:6] + (0, 0, 0.5)
        directions = to_box_frame(rays[near] + box[:3], box) / box[3:6]
        for part in _OBJECTS[name][2]:
            hits = _intersect_part(origin, directions, part)
            is_closer = hits < depths[near]
            rows = near[is_closer]
            depths[rows], intensities[rows], owners[rows] = hits[is_closer], part.intensity, index
    positions = rays * generator.normal(depths, _RANGE_NOISE)[:, None]
    points = np.c_[positions, generator.normal(intensities, 0.05).clip(0, 1)]
    labels = [
        [*box, CLASS_NAMES.index(name)]
        for index, (name, box) in enumerate(objects)
        if name in CLASS_NAMES and (owners == index).sum() >= _MIN_VISIBLE_POINTS
    ]
    in_range = (points[:, 0] < MAX_X) & (np.abs(points[:, 1]) < MAX_Y)
    return points[in_range].astype(np.float32), np.array(labels, np.float32).reshape(-1, 8)


def _place_objects(generator: np.random.Generator) -> list[tuple[str, np.ndarray]]:
    """Draw a box for each object, and drop those that would touch an earlier one."""
    objects: list[tuple[str, np.ndarray]] = []
    for name, (max_count, mean_size, _) in _OBJECTS.items():
        for _ in range(generator.integers(1, max_count + 1)):
            size = mean_size * generator.uniform(0.9, 1.1, 3)
            x = generator.uniform(7, MAX_X - 3)
            y = generator.uniform(-1, 1) * min(0.7 * x, MAX_Y - 3)
            box = np.array(
                [x, y, size[2] / 2 - SENSOR_HEIGHT, *size, generator.uniform(0, math.pi)]
            )
            if all(math.dist(box[:2], b[:2]) > 0.6 * (box[3] + b[3]) for _, b in objects):
                objects.append((name, box))
    return objects


def _intersect_part(origin: np.ndarray, directions: np.ndarray, part: _Part) -> np.ndarray:
    """Return the depth at which each ray enters `part`, or infinity."""
    origin, directions = 2 * (origin - part.centre) / part.size, 2 * directions / part.size
    if part.is_ellipsoid:
        a, b = np.square(directions).sum(1), directions @ origin
        discriminant = b**2 - a * (origin @ origin - 1)
        return np.where(discriminant > 0, (-b - np.sqrt(discriminant.clip(0))) / a, np.inf)
    low, high = (-1 - origin) / directions, (1 - origin) / directions
    entries, exits = np.minimum(low, high).max(1), np.maximum(low, high).min(1)
    return np.where(entries < exits, entries, np.inf)
