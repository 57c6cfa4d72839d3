"""The geometry that is drawn for an explained shape: its input, cropped, in the display frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from explainers.results import ExplainedShape
from explainers.scenes.records import SceneObject
from point_geometry.boxes import compute_box_distances, compute_corners
from point_geometry.interpolation import VertexInterpolation
from point_geometry.rendering.splatting import (
    compute_neighbour_radii,
    is_evenly_sampled,
    subsample_rows,
)
from point_geometry.shape import Shape
from point_geometry.subdivision import subdivide
from point_geometry.unique import find_unique_rows
from saliency_reports.figures.cameras import Camera, CameraSelector
from saliency_reports.figures.coordinates import get_region_points, rotate_to_z_up
from saliency_reports.figures.cutaway import Cutaway, is_room
from saliency_reports.figures.style import Style
from saliency_reports.figures.surfaces import SPLAT_RADIUS, PixelBuffer, Surface

_MAX_POINTS_PER_PIXEL = 0.6
_MAX_OUTLINE_POINTS = 5000
# Around the sampled points, as fractions of their extent.
_CROP_MARGIN = 0.25
_ROOM_CROP_MARGIN = 0.35  # of the room's height, so that a close-up shows whole furniture
_CLIP_NEIGHBOURS = 20  # many neighbours give a smooth boundary
_CLIP_EDGE_LENGTH = 0.25  # in neighbour radii
_CLIP_PIXELS_PER_FACE = 4
_MIN_SCENE_WIDTH, _MIN_SCENE_ASPECT = 2.5, 4  # a normalised object is at most 2 wide
_MAX_HEIGHT_IN_METRES = 200
_ROOM_POINT_SIZE = 0.9
_SENSOR_OFFSET, _SENSOR_ELEVATION = 25, 16  # in degrees
_OVERVIEW_QUANTILE, _OVERVIEW_RADIUS = 0.96, 0.0017  # the radius is a fraction of the image
_MAX_FRAME_OFFSET = 0.465  # from the image centre, as a fraction of its size
_LIDAR_RADIUS = 0.3  # in neighbour radii
_LIDAR_CONTEXT, _LIDAR_RADIUS_RANGE = 0.2, (0.007, 0.022)  # as fractions of the object's extent
_IMPORTANT_MAGNITUDE, _BOX_TOLERANCE = 0.8, 0.15


@dataclass(frozen=True)
class Crop:
    """A drawable part of the input."""

    surface: Surface
    rows: np.ndarray
    """The input row of each point or mesh vertex."""
    outline: np.ndarray
    """The points that a view must contain."""


class DisplayGeometry:
    def __init__(
        self, shape: ExplainedShape, style: Style, scene_objects: Sequence[SceneObject] = ()
    ) -> None:
        """`scene_objects` may hold the objects of any scans. Those of the shape's scan are used."""
        self._sample, self._style, self._shape = shape.subject, style, shape
        source = self._sample.source
        samples = np.concatenate([shape.points, get_region_points(shape)]).astype(np.float64)
        channels = {} if self._sample.region else self._sample.cloud.channels
        self.input = Shape(samples, channels=channels) if source is None else source.shape
        self.covered = None if source is None else source.covered
        """`(V,)` mask of the block that the model saw, or None if it saw the whole input."""
        samples = samples if source is None else source.source_points
        self._up, self._centre = self.input.up or self._sample.up, samples.mean(0)
        self._bounds = samples.min(0), samples.max(0)
        self.samples = self.transform(samples)
        """The model's points, followed by those of a region."""
        first, self.unique_indices = find_unique_rows(self.samples)
        self.unique_samples = self.samples[first]
        self.radii = compute_neighbour_radii(self.unique_samples)
        scene = shape.scene
        others = [entry for entry in scene_objects if scene and entry["scan"] == scene["scan"]]
        self.scene_objects = others or ([scene] if scene else [])
        self.box = self.get_corners(scene) if scene and shape.kind == "detection" else None
        """The `(8, 3)` corners of a detection's box."""

    def get_corners(self, scene_object: SceneObject) -> np.ndarray:
        return self.transform(compute_corners(np.array(scene_object["box"])))

    def transform(self, points: np.ndarray) -> np.ndarray:
        """Convert `points` from the input's coordinates to the display frame."""
        return rotate_to_z_up(points - self._centre, self._up)

    @cached_property
    def focus(self) -> np.ndarray:
        """Points that span the explained box or region."""
        region = self.samples[len(self._shape.points) :]
        scene = self._shape.scene
        return self.get_corners(scene) if scene else region if len(region) else self.samples

    @cached_property
    def _input_sample(self) -> np.ndarray:
        points = self.transform(subsample_rows(self.input.vertices, _MAX_OUTLINE_POINTS))
        return np.concatenate([points[np.isfinite(points).all(1)], subsample_rows(self.samples, 3)])

    @cached_property
    def is_scene(self) -> bool:
        """Whether this is a detection, or a region of a room or a street and not of one object."""
        if self._shape.kind != "region":
            return self.box is not None
        *widths, height = np.ptp(self._input_sample, axis=0)
        is_wide = max(widths) > max(_MIN_SCENE_WIDTH, _MIN_SCENE_ASPECT * height)
        return bool(is_wide) or (max(widths) > _MIN_SCENE_WIDTH and is_room(self._input_sample))

    @property
    def is_outdoors(self) -> bool:
        return self.is_scene and self.cutaway is None and not self._is_room

    @property
    def unit(self) -> str:
        return "m" if np.ptp(self._input_sample[:, 2]) < _MAX_HEIGHT_IN_METRES else "units"

    @cached_property
    def _is_room(self) -> bool:
        points = self._input_sample
        return is_room(points) and is_evenly_sampled(points)

    @cached_property
    def cutaway(self) -> Cutaway | None:
        requested = self._style.cutaway
        if requested is None:
            requested = bool(self._sample.region or self._shape.scene) and self._is_room
        return Cutaway(self._input_sample, self.focus) if requested else None

    @cached_property
    def sensor_camera(self) -> Camera:
        """A view from near the origin, which is the side of an object that LiDAR samples."""
        x, y, _ = self.transform(np.zeros(3)) - self.focus.mean(0)
        cameras = [
            Camera(np.degrees(np.arctan2(y, x)) + offset, _SENSOR_ELEVATION)
            for offset in (-_SENSOR_OFFSET, _SENSOR_OFFSET)
        ]
        return max(
            cameras, key=lambda view: np.ptp(self.focus @ view.fit(self.focus, 1).axes[:, 0])
        )

    @cached_property
    def camera_selector(self) -> CameraSelector:
        is_scene = self.covered is not None or self.cutaway is not None
        radius = SPLAT_RADIUS * np.median(self.radii)
        return CameraSelector(self.samples, radius, self.cutaway, is_scene)

    @cached_property
    def local_crop(self) -> Crop:
        """The input around the sampled points, without distant outliers."""
        if self.is_outdoors and self.input.faces is None:
            return self._crop_lidar()
        low, high = self._bounds
        margin = _CROP_MARGIN * ((high - low).max() or 1)
        if self.is_scene:
            margin = max(margin, _ROOM_CROP_MARGIN * np.ptp(self._input_sample[:, 2]))
        crop = self._crop(low - margin, high + margin, is_partial=self.covered is not None)
        if self.is_scene and crop.surface.radii is not None:  # a close-up shows single points
            radii = _ROOM_POINT_SIZE * crop.surface.radii
            return replace(crop, surface=replace(crop.surface, radii=radii, is_dense=False))
        return crop

    @cached_property
    def full_crop(self) -> Crop:
        if self.covered is None and not self.is_scene:
            return self.local_crop
        crop = self._crop(np.full(3, -np.inf), np.full(3, np.inf), is_partial=False)
        if not self.is_outdoors or crop.surface.radii is None:
            return crop
        # A few distant returns would shrink the rest of a sweep.
        distances = np.hypot(*(crop.outline - np.median(crop.outline, axis=0)).T[:2])
        near = crop.outline[distances <= np.quantile(distances, _OVERVIEW_QUANTILE)]
        outline = np.concatenate([near, self.focus, *map(self.get_corners, self.scene_objects)])
        radius = np.ptp(outline[:, :2], axis=0).max() * _OVERVIEW_RADIUS
        radii = np.full(len(crop.rows), radius * self._style.point_size)
        return Crop(replace(crop.surface, radii=radii, is_dense=False), crop.rows, outline)

    @cached_property
    def _subdivided_crop(self) -> tuple[Crop, VertexInterpolation]:
        """`local_crop` with faces small enough to clip, and its sample-to-vertex interpolation."""
        crop, source = self.local_crop, self._sample.source
        surface, valid = crop.surface, np.isfinite(crop.surface.vertices).all(1)
        if self.covered is not None:
            valid &= self.covered[crop.rows]
        elif source is not None and source.coarse:
            edge_length = _CLIP_EDGE_LENGTH * np.median(self.radii)
            max_faces = self._style.size**2 // _CLIP_PIXELS_PER_FACE
            surface = Surface(*subdivide(surface.vertices, surface.faces, edge_length, max_faces))
            valid = np.ones(len(surface.vertices), bool)
        neighbour_count = _CLIP_NEIGHBOURS if len(surface.faces) else 1
        interpolation = VertexInterpolation(self.samples, surface.vertices, valid, neighbour_count)
        return replace(crop, surface=surface), interpolation

    def render(self, crop: Crop, camera: Camera, mask: np.ndarray | None = None) -> PixelBuffer:
        outline = crop.outline
        if self.cutaway is not None:
            interior = self.cutaway.compute_mask(crop.surface.vertices, camera.direction)
            if self.covered is not None and crop is not self.full_crop:
                interior &= self.covered[crop.rows] | ~self._find_occluders(crop, camera)
            mask = interior if mask is None else mask * interior
            outline = outline[self.cutaway.compute_mask(outline, camera.direction)]
        projection = camera.fit(outline, self._style.size)
        if self.is_outdoors:  # the surroundings extend beyond `outline`, and must leave a margin
            offsets = projection(crop.surface.vertices)[:, :2] / projection.size - 0.5
            in_frame = np.abs(offsets).max(1) < _MAX_FRAME_OFFSET
            mask = in_frame if mask is None else mask * in_frame
        return crop.surface.render(projection, mask)

    def _find_occluders(self, crop: Crop, camera: Camera) -> np.ndarray:
        """Return the mask of the points that lie in front of the focus and above it."""
        points, heading = crop.surface.vertices, camera.direction[:2]
        is_in_front = points[:, :2] @ heading > (self.focus[:, :2] @ heading).max()
        return is_in_front & (points[:, 2] > self.focus[:, 2].max())

    def render_subset(self, camera: Camera, sample_mask: np.ndarray) -> PixelBuffer:
        """Render only the surface around the samples in `sample_mask`."""
        crop, to_vertices = self._subdivided_crop
        return self.render(crop, camera, np.nan_to_num(to_vertices(sample_mask)))

    def _crop_lidar(self) -> Crop:
        """The scan's points around the object as spheres: large on it, and small elsewhere."""
        low, high = self.focus.min(0), self.focus.max(0)
        extent, count = (high - low).max() or 1, len(self._shape.points)
        # The view holds the object, its near context and the most important points.
        magnitudes = np.abs([heatmap.saliency for heatmap in self._shape.asked]).reshape(-1, count)
        gaps = np.linalg.norm(self.samples - self.samples.clip(low, high), axis=1)
        is_shown = gaps <= max(_LIDAR_CONTEXT * extent, gaps.min())  # the box may be empty
        is_shown[:count] |= (magnitudes[:1] > _IMPORTANT_MAGNITUDE).any(0)
        outline = np.concatenate([self.focus, self.samples[is_shown]])
        low, high = outline.min(0) - _CROP_MARGIN * extent, outline.max(0) + _CROP_MARGIN * extent
        points = self.transform(self.input.vertices)
        rows = np.flatnonzero(((low < points) & (points < high)).all(1))
        rows = subsample_rows(rows, _MAX_OUTLINE_POINTS * 8)
        on_object = self._find_object_points(rows)
        in_context = True if self.covered is None else self.covered[rows]
        spacing = np.median(
            compute_neighbour_radii(points[rows[on_object]] if on_object.any() else self.samples)
        )
        radius = np.clip(_LIDAR_RADIUS * spacing, *extent * np.array(_LIDAR_RADIUS_RANGE))
        radii = self._style.point_size * radius * np.select([on_object, in_context], [1, 0.6], 0.3)
        return Crop(Surface(points[rows], np.empty((0, 3), np.int64), radii), rows, outline)

    def _find_object_points(self, rows: np.ndarray) -> np.ndarray:
        scene, vertices = self._shape.scene, self.input.vertices[rows]
        if scene is not None:
            return compute_box_distances(vertices, np.array(scene["box"])) < _BOX_TOLERANCE
        points = self.transform(vertices)
        return ((self.focus.min(0) <= points) & (points <= self.focus.max(0))).all(1)

    def _crop(self, low: np.ndarray, high: np.ndarray, is_partial: bool) -> Crop:
        """Crop to a box in the input's coordinates. If `is_partial`, most points lie outside."""
        vertices, faces, style = self.input.vertices, self.input.faces, self._style
        max_points = _MAX_OUTLINE_POINTS + int(_MAX_POINTS_PER_PIXEL * style.size**2)
        inside = np.flatnonzero(self.input.valid)
        inside = inside if is_partial else subsample_rows(inside, max_points)
        for minimum, values, maximum in zip(low, vertices.T, high, strict=True):
            values = values if len(inside) == len(values) else values[inside]
            inside = inside[(minimum < values) & (values < maximum)]
        outline = self.transform(vertices[subsample_rows(inside, _MAX_OUTLINE_POINTS)])
        outline = np.concatenate([outline, self.samples])
        if faces is None:
            rows = subsample_rows(inside, max_points)
            points = self.transform(vertices.take(rows, axis=0))
            surface = Surface.from_points(
                points, style.point_size, style.skin and not self.is_scene
            )
            return Crop(surface, rows, outline)
        if is_partial and (touches_box := np.isin(faces, inside).any(1)).any():
            faces = faces[touches_box]
        return Crop(Surface(self.transform(vertices), faces), np.arange(len(vertices)), outline)
