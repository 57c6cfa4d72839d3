"""Upright boxes as `(..., 7)` arrays: centre x y z, length, width, height, heading about z."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pointlens.utils.errors import require

BOX_EDGES = np.array(
    [(i, (i + 1) % 4) for i in range(4)]
    + [(4 + i, 4 + (i + 1) % 4) for i in range(4)]
    + [(i, 4 + i) for i in range(4)]
)
"""`(12, 2)` indices into the result of `compute_corners`."""
_CORNER_SIGNS = np.array(
    [(x, y, z) for z in (-1, 1) for x, y in ((1, 1), (-1, 1), (-1, -1), (1, -1))]
)


@dataclass(frozen=True)
class Box:
    """One object in the scan's frame, with z up. As a `target`, the object to explain.

    Args:
        centre: The x, y and z of the middle of the box, not of its bottom.
        size: Length (along the heading), width and height.
        heading: Radians about z, counter-clockwise from x.
        label: A class name, or an index from 0. With None, any class matches.
    """

    centre: Sequence[float]
    size: Sequence[float]
    heading: float = 0.0
    label: int | str | None = None

    def __post_init__(self) -> None:
        for name in "centre", "size":
            values = tuple(map(float, getattr(self, name)))
            require(len(values) == 3, f"A box's {name} needs 3 values, not {values}.")
            object.__setattr__(self, name, values)
        object.__setattr__(self, "heading", float(self.heading))
        require(np.isfinite(self.to_array()).all(), f"{self} has a NaN or infinite value.")
        require(min(self.size) > 0, f"A box's size must be positive, not {self.size}.")

    def to_array(self) -> np.ndarray:
        """Return the `(7,)` centre, size and heading."""
        return np.array([*self.centre, *self.size, self.heading])


def to_box_frame(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return `(..., 3)` points relative to broadcast `boxes`, with x along the heading."""
    return _rotate(points - boxes[..., :3], -boxes[..., 6])


def compute_box_distances(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the `(N,)` distances from `points` to one box, which are 0 inside it."""
    return np.linalg.norm((np.abs(to_box_frame(points, box)) - box[3:6] / 2).clip(0), axis=-1)


def compute_corners(boxes: np.ndarray) -> np.ndarray:
    """Return `(..., 8, 3)` corners: the bottom counter-clockwise from front left, then the top."""
    boxes = boxes[..., None, :]
    return boxes[..., :3] + _rotate(_CORNER_SIGNS * boxes[..., 3:6] / 2, boxes[..., 6])


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the `(A, B)` volume intersection over union of `(A, 7)` and `(B, 7)` boxes."""
    iou = np.zeros((len(first), len(second)))
    radii = [np.hypot(boxes[:, 3], boxes[:, 4]) / 2 for boxes in (first, second)]
    distances = np.linalg.norm(first[:, None, :2] - second[:, :2], axis=2)
    rows, columns = np.nonzero(distances < radii[0][:, None] + radii[1])
    a, b = first[rows].astype(np.float64), second[columns].astype(np.float64)
    b[:, :3] -= a[:, :3]
    a[:, :3] = 0
    b[:, 3:5] *= 1 + 1e-7  # so that no edge lies on an edge of the other box
    area = _integrate_clipped_edges(a, b) + _integrate_clipped_edges(b, a)
    height = np.minimum((a[:, 5] + b[:, 5]) / 2 - np.abs(b[:, 2]), np.minimum(a[:, 5], b[:, 5]))
    intersection = area.clip(0) * height.clip(0)
    union = a[:, 3:6].prod(1) + b[:, 3:6].prod(1) - intersection
    iou[rows, columns] = intersection / union.clip(1e-30)
    return iou


def _rotate(vectors: np.ndarray, angles: np.ndarray) -> np.ndarray:
    x, y, z = np.moveaxis(vectors, -1, 0)
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([x * cos - y * sin, x * sin + y * cos, z], -1)


def _integrate_clipped_edges(boxes: np.ndarray, clipping: np.ndarray) -> np.ndarray:
    """Sum the shoelace terms of the parts of each footprint's edges that lie within `clipping`."""
    corners = compute_corners(boxes)[:, :4]
    starts = to_box_frame(corners, clipping[:, None])[..., :2]
    steps, half_size = np.roll(starts, -1, 1) - starts, clipping[:, None, 3:5] / 2
    steps[steps == 0] = 1e-30
    crossings = np.stack([-half_size - starts, half_size - starts]) / steps
    inside = (crossings.max(0).min(2).clip(0, 1) - crossings.min(0).max(2).clip(0, 1)).clip(0)
    following = np.roll(corners, -1, 1)
    cross = corners[..., 0] * following[..., 1] - corners[..., 1] * following[..., 0]
    return (inside * cross).sum(1) / 2
