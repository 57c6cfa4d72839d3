"""Cameras, and the selection of one that shows a map's most important points."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from point_geometry.rendering.rasterisation import Projection, compute_view_axes, compute_visibility
from point_geometry.rendering.splatting import splat_points, subsample_rows
from saliency_reports.figures.cutaway import Cutaway

_IMAGE_FILL = 0.92


class Camera(NamedTuple):
    """In degrees. With z up, azimuth 0 looks from +x and 90 from +y; elevation 90 from above."""

    azimuth: float
    elevation: float

    @property
    def direction(self) -> np.ndarray:
        """The unit vector that points at the camera."""
        azimuth, elevation = np.radians(self)
        radius = np.cos(elevation)
        return np.array([np.cos(azimuth) * radius, np.sin(azimuth) * radius, np.sin(elevation)])

    def fit(self, points: np.ndarray, size: int) -> Projection:
        return Projection.fit(points, _compute_axes(self), size, _IMAGE_FILL)


@lru_cache
def _compute_axes(camera: Camera) -> np.ndarray:
    up = Camera(camera.azimuth, camera.elevation + 90).direction
    return compute_view_axes(camera.direction, up)


DEFAULT_CAMERA, TOP_CAMERA = Camera(-57, 24), Camera(180, 90)
_AZIMUTHS = (-57, -33, 33, 57, 123, 147, -147, -123)  # three-quarter views
_SCENE_ELEVATION, _LOW_ELEVATION = 42, -24
_TEST_IMAGE_SIZE, _MAX_TEST_POINTS = 48, 2048
_COVERAGE_WEIGHT, _FRONT_WEIGHT = 0.5, 0.3  # visible importance has weight 1
_LOW_VIEW_WEIGHT = 0.7  # a shape is harder to recognise from below
_MIN_VISIBLE_IMPORTANCE, _MIN_SECOND_VIEW_GAIN = 0.55, 0.2


class CameraSelector:
    """Ranks candidate cameras by the visibility of `points`, weighted by an `(N,)` importance."""

    def __init__(
        self, points: np.ndarray, radius: float, cutaway: Cutaway | None, is_scene: bool
    ) -> None:
        self._rows = subsample_rows(np.arange(len(points)), _MAX_TEST_POINTS)
        self._points, self._cutaway = points[self._rows], cutaway
        self._radius = radius * np.sqrt(len(points) / len(self._rows))
        elevation = _SCENE_ELEVATION if is_scene else DEFAULT_CAMERA.elevation
        self._above = [Camera(azimuth, elevation) for azimuth in _AZIMUTHS]
        self._below = [] if is_scene else [Camera(azimuth, _LOW_ELEVATION) for azimuth in _AZIMUTHS]
        self._visibility: dict[Camera, np.ndarray] = {}

    def select_first(self, importance: np.ndarray) -> Camera:
        """Return the view from above that best shows `importance` and the shape's front."""
        weights, centred = self._normalise(importance), self._points - self._points.mean(0)
        # Seats, beds and the like are tall at the back, and most recognisable from the front.
        back = centred[:, 2] @ centred[:, :2] / (np.square(centred).sum() / 3 or 1)

        def score_camera(camera: Camera) -> float:
            visible, front = self._get_visibility(camera), np.tanh(-5 * back @ camera.direction[:2])
            return weights @ visible + _COVERAGE_WEIGHT * visible.mean() + _FRONT_WEIGHT * front

        return max(self._above, key=score_camera)

    def is_occluded(self, importance: np.ndarray, camera: Camera) -> bool:
        visible = self._normalise(importance) @ self._get_visibility(camera)
        return bool(importance.any() and visible < _MIN_VISIBLE_IMPORTANCE)

    def select_second(self, importance: np.ndarray, first: Camera) -> Camera | None:
        """Return the view that adds most to `first`, or None if the rest is inside the shape."""
        hidden = self._normalise(importance) * ~self._get_visibility(first)
        gains = {view: hidden @ self._get_visibility(view) for view in self._above + self._below}
        camera = max(gains, key=lambda view: gains[view] * _LOW_VIEW_WEIGHT ** (view.elevation < 0))
        return camera if gains[camera] >= _MIN_SECOND_VIEW_GAIN else None

    def _normalise(self, importance: np.ndarray) -> np.ndarray:
        return importance[self._rows] / (importance[self._rows].sum() or 1)

    def _get_visibility(self, camera: Camera) -> np.ndarray:
        if camera not in self._visibility:
            projection = camera.fit(self._points, _TEST_IMAGE_SIZE)
            projected, radius = projection(self._points), self._radius * projection.scale
            mask = np.ones(len(projected), bool)
            if self._cutaway:
                mask = self._cutaway.compute_mask(self._points, camera.direction)
            depth = splat_points(projected[mask], radius, _TEST_IMAGE_SIZE)[1]
            self._visibility[camera] = mask & compute_visibility(projected, depth, radius)
        return self._visibility[camera]
