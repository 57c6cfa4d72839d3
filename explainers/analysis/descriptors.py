"""Point descriptors that are invariant to rotation about the up axis, and their descriptions."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from explainers.results import ExplainedShape
from point_geometry.frames import AXES

NEIGHBOUR_COUNT = 24
MIN_LABEL_FRACTION = 0.6
"""A label describes a region only if it applies to this fraction of the region's points."""
_MIN_LINEARITY, _MIN_SCATTER = 0.6, 0.1
_EPSILON = 1e-30


class Descriptors(NamedTuple):
    values: np.ndarray
    """`(K, 5)` in [0, 1]: height, radial distance, vertical variance, linearity and scatter."""
    labels: np.ndarray
    """`(K, 3)` strings, possibly empty: surface type, height and radial position."""


def compute_descriptors(shape: ExplainedShape, indices: np.ndarray) -> Descriptors:
    """Describe the points at `indices`. With an unknown up axis, no direction is special."""
    axis = shape.subject.up
    up = np.array([name == axis for name in AXES], float)
    points = shape.points.astype(float) - shape.points.mean(0)
    height = points @ up - (points @ up).min()
    radius = np.linalg.norm(points * (1 - up), axis=1)
    height, radius = (column[indices] / max(column.max(), _EPSILON) for column in (height, radius))

    neighbours = KDTree(points).query(points[indices], min(NEIGHBOUR_COUNT, len(points)))[1]
    offsets = points[neighbours] - points[neighbours].mean(1, keepdims=True)
    covariance = offsets.mT @ offsets
    covariance /= np.linalg.trace(covariance)[:, None, None].clip(_EPSILON)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    scatter, linearity = eigenvalues[:, 0], 1 - eigenvalues[:, 1] / eigenvalues[:, 2].clip(_EPSILON)
    normal_cosine, _, tangent_cosine = np.abs(up @ eigenvectors).T

    surfaces = {
        "thin vertical parts": (linearity > _MIN_LINEARITY) & (tangent_cosine > 0.7),
        "thin parts or edges": linearity > _MIN_LINEARITY,
        "curved or cluttered parts": scatter > _MIN_SCATTER,
        "flat surfaces": axis is None,
        "horizontal surfaces": normal_cosine > 0.85,
        "vertical surfaces": normal_cosine < 0.4,
        "slanted surfaces": True,
    }
    heights = {
        "": axis is None,
        "at the bottom": height < 1 / 3,
        "at mid-height": height < 2 / 3,
        "at the top": True,
    }
    radii = {
        f"near the {'axis' if axis else 'centre'}": radius < 0.35,
        "at the outside": radius > 0.65,
    }
    labels = [np.select(list(rule.values()), list(rule), "") for rule in (surfaces, heights, radii)]
    values = [height, radius, covariance @ up @ up, linearity, scatter]
    return Descriptors(np.column_stack(values), np.column_stack(labels))


def find_majority_labels(labels: np.ndarray) -> tuple[str, ...]:
    """Return each column's label that reaches `MIN_LABEL_FRACTION`, or "" if none does."""
    majorities = []
    for names, counts in map(np.unique_counts, labels.T):
        is_majority = counts.max() >= MIN_LABEL_FRACTION * len(labels)
        majorities.append(str(names[counts.argmax()]) if is_majority else "")
    return tuple(majorities)


def format_labels(surface: str, *position: str) -> str:
    """Join labels, as in "thin vertical parts at the bottom, near the axis"."""
    return f"{surface or 'points'} {', '.join(filter(None, position))}".strip()
