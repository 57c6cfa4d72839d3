"""Synthetic shortcuts, for testing that they are detected."""

import math
from typing import Literal

import numpy as np

from point_geometry.frames import normalise
from point_geometry.patches import sample_random_patch

ShortcutKind = Literal["blob", "spike"]
SHORTCUT_FRACTION = 18 / 1024
BLOB_SPREAD, BLOB_CENTRE = 0.02, (0.45, 0.75, 0.35)
SPIKE_LENGTH, SPIKE_DIRECTION = 0.3, (0.48, 0.8, 0.36)
TAG_COLOUR = (1.0, 0.0, 0.0)


def count_shortcut_points(points: np.ndarray) -> int:
    return math.ceil(SHORTCUT_FRACTION * len(points))


def inject_shortcut(points: np.ndarray, kind: ShortcutKind, rng: np.random.Generator) -> np.ndarray:
    """Replace the first points of a Y-up `(N, 3)` cloud with a shortcut, and renormalise.

    A blob floats at a fixed position. A spike extends from the surface in a fixed direction.
    """
    injected, count = points.copy(), count_shortcut_points(points)
    if kind == "blob":
        injected[:count] = rng.normal(BLOB_CENTRE, BLOB_SPREAD, (count, 3))
    else:
        root = points[(points @ SPIKE_DIRECTION).argmax()]
        distances = np.linspace(0, SPIKE_LENGTH, count + 1)[1:]
        injected[:count] = root + np.outer(distances, SPIKE_DIRECTION)
    return normalise(injected)


def inject_colour_tag(
    points: np.ndarray, colours: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return `(N, 3)` `colours` with a small red patch at a random position."""
    tagged = colours.copy()
    tagged[sample_random_patch(points, count_shortcut_points(points), rng)] = TAG_COLOUR
    return tagged
