"""A shape as read from a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from point_geometry.frames import Axis


@dataclass(frozen=True)
class Shape:
    """A mesh or a cloud, in its original coordinates and vertex order."""

    vertices: np.ndarray
    """`(V, 3)` float64. Missing points are NaN and keep their index."""
    faces: np.ndarray | None = None
    """`(F, 3)` vertex indices, or None for a cloud."""
    up: Axis | None = None
    """The up axis, if known."""
    channels: Mapping[str, np.ndarray] = field(default_factory=dict)
    """`(V, width)` by name, as in a `Cloud`."""

    @cached_property
    def valid(self) -> np.ndarray:
        """`(V,)` mask of the rows whose three coordinates are finite."""
        x, y, z = self.vertices.T
        return np.isfinite(x) & np.isfinite(y) & np.isfinite(z)

    @property
    def missing(self) -> int:
        """The number of invalid rows."""
        return len(self.vertices) - int(np.count_nonzero(self.valid))
