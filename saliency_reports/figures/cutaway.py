"""Cutaway views of rooms: without the ceiling and the walls near the camera."""

import numpy as np

# As fractions of the room's height.
_FLOOR_TOP, _SKIRTING_TOP, _WALL_BOTTOM, _CEILING_BOTTOM = 0.06, 0.1, 0.4, 0.82
_WALL_THICKNESS = 0.22
_MIN_WIDTH, _MAX_WIDTH = 1, 10  # narrower inputs are objects, and wider ones outdoor scenes
# As fractions of the points.
_MIN_FLOOR_POINTS, _WALL_OUTLIERS = 0.08, 0.15
_BIN_COUNT = 40


def _measure_floor_and_height(points: np.ndarray) -> tuple[float, float]:
    floor, top = np.quantile(points[:, 2], (0.005, 0.995))
    return floor, (top - floor) or 1


def is_room(points: np.ndarray) -> bool:
    """Return whether z-up `points` have a floor and a room's proportions."""
    floor, height = _measure_floor_and_height(points)
    widths = np.ptp(points[:, :2], axis=0) / height
    has_floor = np.mean(points[:, 2] < floor + _FLOOR_TOP * height) > _MIN_FLOOR_POINTS
    return bool(has_floor and _MIN_WIDTH < widths.min() <= widths.max() < _MAX_WIDTH)


class Cutaway:
    def __init__(self, room: np.ndarray, protected: np.ndarray) -> None:
        """`room` is a z-up sample of the room. The bounding box of `protected` is never hidden."""
        self._low, self._high = protected.min(0, initial=np.inf), protected.max(0, initial=-np.inf)
        self._floor, self._height = _measure_floor_and_height(room)
        is_wall = room[:, 2] >= self._floor + _WALL_BOTTOM * self._height
        self._walls = room[is_wall, :2] if is_wall.any() else room[:, :2]

    def compute_mask(self, points: np.ndarray, view_direction: np.ndarray) -> np.ndarray:
        """Return the `(N,)` mask of the `points` that stay visible."""
        heading = np.arctan2(view_direction[1], view_direction[0])
        axes = np.array([[-np.sin(heading), np.cos(heading)], [np.cos(heading), np.sin(heading)]])
        lateral, nearness = axes @ self._walls.T
        edges = np.linspace(lateral.min(), lateral.max(), _BIN_COUNT + 1)
        # In each lateral bin, the nearest tall points are the wall.
        bin_of_point = np.digitize(lateral, edges[1:-1])
        bins, counts = np.unique(bin_of_point, return_counts=True)
        nearest_first = nearness[np.lexsort([-nearness, bin_of_point])]
        front = nearest_first[counts.cumsum() - counts + (_WALL_OUTLIERS * counts).astype(int)]
        # Where the near wall is missing, the far wall must stay.
        front = (front - _WALL_THICKNESS * self._height).clip(np.median(nearness))
        lateral, nearness = axes @ points[:, :2].T
        wall = np.interp(lateral, (edges[bins] + edges[bins + 1]) / 2, front)
        level = (points[:, 2] - self._floor) / self._height
        x, y, z = ((self._low <= points) & (points <= self._high)).T
        is_interior = (level < _CEILING_BOTTOM) & (nearness < wall)
        return (x & y & z) | (level < _SKIRTING_TOP) | is_interior
