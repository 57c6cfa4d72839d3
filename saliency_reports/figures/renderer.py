"""Views of an explained shape's mesh or scan, coloured by per-point values."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from PIL import Image
from scipy.spatial import KDTree

from explainers.results import ExplainedShape, Heatmap
from explainers.scenes.records import SceneObject
from point_geometry.cloud import REGION
from point_geometry.files.fields import COLOUR
from pointlens.utils.errors import require
from saliency_reports.figures.cameras import TOP_CAMERA, Camera
from saliency_reports.figures.colours import (
    DEFAULT_COLORMAP,
    GREY,
    REGION_COLOUR,
    apply_palette,
    get_heatmap_palette,
    get_scale_palette,
)
from saliency_reports.figures.geometry import Crop, DisplayGeometry
from saliency_reports.figures.style import Style
from saliency_reports.figures.surfaces import PixelBuffer

_IMPORTANT_FRACTION = 0.15
_COLOUR_GAMMA = 0.75  # a scan's colours already contain shadows, and lighting adds more
_SILHOUETTE_OPACITY = 0.22
NO_VALUE_COLOUR, _HIGH_COLOUR = np.array([204, 207, 213]), np.array([70, 82, 105])
_HATCH_GREY, _HATCH_LINES = 150, 60


def thumbnail(
    shape: ExplainedShape,
    values: np.ndarray,
    size: int = 160,
    signed: bool = False,
    colormap: str = DEFAULT_COLORMAP,
    camera: tuple[float, float] | None = None,
) -> Image.Image:
    """Draw any per-point values on a shape, with no text.

    Args:
        shape: One of `result.shapes`.
        values: `(N,)` on `shape.points`: in [0, 1], or in [-1, 1] if `signed`.
        size: The side of the image, in pixels.
        signed: Whether to use the blue-to-red colour map.
        colormap: A Matplotlib name.
        camera: Azimuth and elevation in degrees. By default, a view of the largest values.

    Returns:
        A square RGB image.
    """
    require(
        np.shape(values) == (len(shape.points),),
        f"Expected one value for each of {len(shape.points)} points, not {np.shape(values)}.",
    )
    renderer = Renderer(shape, Style(camera=camera, size=size))
    palette = get_scale_palette(colormap, signed)
    return flatten_image(renderer.render_values(values, palette, signed))


def flatten_image(image: Image.Image) -> Image.Image:
    """Composite an RGBA `image` onto white."""
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def _compute_importance(values: np.ndarray) -> np.ndarray:
    """Return weights that sum to 1 over the largest absolute `values`; 0 for a constant map."""
    magnitudes = np.abs(np.nan_to_num(values))
    weights = (magnitudes - np.quantile(magnitudes, 1 - _IMPORTANT_FRACTION)).clip(0)
    if not weights.any():  # the largest values are tied
        weights = (magnitudes - magnitudes.min()) * (magnitudes == magnitudes.max())
    return weights / (weights.sum() or 1)


class Renderer:
    """Renders RGBA views. Each camera's view is rasterised once, and recoloured for each map."""

    def __init__(
        self, shape: ExplainedShape, style: Style, scene_objects: Sequence[SceneObject] = ()
    ) -> None:
        self.shape, self.style = shape, style
        self.geometry = DisplayGeometry(shape, style, scene_objects)
        self._buffers: dict[Camera, PixelBuffer] = {}

    @cached_property
    def camera(self) -> Camera:
        """One camera for all of the shape's maps, so that they can be compared."""
        heatmaps = self.shape.asked
        return self.select_camera([h.saliency for h in heatmaps if h.role != "control"])

    def select_camera(self, maps: Sequence[np.ndarray]) -> Camera:
        if self.style.camera is not None:
            return Camera(*self.style.camera)
        if self.geometry.is_outdoors:
            return self.geometry.sensor_camera
        count = len(self.shape.points)
        importance = sum(map(_compute_importance, maps), np.zeros(count)) / max(len(maps), 1)
        # A region has the same total weight as its context.
        region_weight = 1 / max(len(self.geometry.samples) - count, 1)
        return self.geometry.camera_selector.select_first(self._pad(importance, region_weight))

    def render_heatmap(self, heatmap: Heatmap, camera: Camera | None = None) -> Image.Image:
        palette = get_heatmap_palette(heatmap, self.style.colormap)
        return self.render_values(
            heatmap.saliency, palette, heatmap.signed, camera or self.camera, heatmap.on_vertices
        )

    def render_values(
        self,
        values: np.ndarray,
        palette: np.ndarray,
        signed: bool = False,
        camera: Camera | None = None,
        vertex_values: np.ndarray | None = None,
    ) -> Image.Image:
        """Render `(N,)` `values` on the model's points, or else `(V,)` `vertex_values`."""
        buffer = self.get_buffer(camera or self.select_camera([values]))
        crop = self.geometry.local_crop
        return self._colour_pixels(buffer, crop, values, palette, signed, vertex_values)

    def render_second_view(self, heatmap: Heatmap) -> tuple[Image.Image, str] | None:
        """Return an image and its title, if the first view hides the most important points."""
        importance, selector = _compute_importance(heatmap.saliency), self.geometry.camera_selector
        is_fixed = self.style.camera is not None or self.geometry.is_scene
        padded = self._pad(importance, 0)
        if is_fixed or heatmap.role == "control" or not selector.is_occluded(padded, self.camera):
            return None
        camera = selector.select_second(padded, self.camera)
        if camera is None:
            image = self.render_subset(heatmap, importance > 0)
            return image, "The most important parts, seen through the rest"
        title = "From below" if camera.elevation < 0 else "From another side"
        return self.render_heatmap(heatmap, camera), title

    def render_subset(self, heatmap: Heatmap, mask: np.ndarray) -> Image.Image:
        """Render the surface around the points in the `(N,)` `mask`, over a pale silhouette."""
        buffer = self.geometry.render_subset(self.camera, self._pad(mask, 1))
        palette = get_heatmap_palette(heatmap, self.style.colormap)
        image = self._colour_pixels(buffer, None, heatmap.saliency, palette, heatmap.signed)
        return Image.alpha_composite(self._hatching if heatmap.signed else self._silhouette, image)

    @property
    def has_overview(self) -> bool:
        """Whether the input has colours, or extends beyond what the model saw."""
        geometry = self.geometry
        return self.input_colours is not None or geometry.covered is not None or geometry.is_scene

    @cached_property
    def overview_buffer(self) -> PixelBuffer:
        geometry = self.geometry
        if geometry.full_crop is geometry.local_crop:
            return self.get_buffer(self.camera)
        return geometry.render(
            geometry.full_crop, TOP_CAMERA if geometry.is_outdoors else self.camera
        )

    def render_overview(self, mark_region: bool = True) -> Image.Image:
        """Render the whole input with no map: in its own colours, or else shaded by height."""
        buffer, crop = self.overview_buffer, self.geometry.full_crop
        colours = self._blend_input_colours(buffer, crop)
        if colours is None:
            heights = buffer.blend(crop.surface.vertices[:, 2])
            low, high = np.quantile(crop.outline[:, 2], (0.1, 0.97))
            fractions = ((heights - low) / ((high - low) or 1)).clip(0, 1)[:, None]
            colours = NO_VALUE_COLOUR + fractions * (_HIGH_COLOUR - NO_VALUE_COLOUR)
        if mark_region and self.shape.subject.region is not None:
            _, in_region = self._interpolate(buffer, crop, np.zeros(len(self.shape.points)))
            colours[in_region] = REGION_COLOUR
        return buffer.to_image(colours)

    @property
    def input_colours(self) -> np.ndarray | None:
        colours = self.geometry.input.channels.get(COLOUR, np.empty(0))
        return colours if colours.shape == self.geometry.input.vertices.shape else None

    def _blend_input_colours(self, buffer: PixelBuffer, crop: Crop) -> np.ndarray | None:
        if self.input_colours is None:
            return None
        blended = np.nan_to_num(buffer.blend(self.input_colours.take(crop.rows, axis=0)))
        return 255 * blended.clip(0, 1) ** _COLOUR_GAMMA

    @cached_property
    def _silhouette(self) -> Image.Image:
        return self.get_buffer(self.camera).to_image(GREY, _SILHOUETTE_OPACITY)

    @cached_property
    def _hatching(self) -> Image.Image:
        """The silhouette for signed maps, whose midpoint resembles any flat pale colour."""
        size = self.style.size
        period = max(size // _HATCH_LINES, 4)
        on_line = np.add.outer(range(size), range(size)) % period < period / 4
        alpha = on_line * np.asarray(self._silhouette.getchannel("A")) / _SILHOUETTE_OPACITY
        return Image.fromarray(
            np.dstack([np.full_like(alpha, _HATCH_GREY), alpha]).astype(np.uint8)
        ).convert("RGBA")

    def get_buffer(self, camera: Camera) -> PixelBuffer:
        if camera not in self._buffers:
            self._buffers[camera] = self.geometry.render(self.geometry.local_crop, camera)
        return self._buffers[camera]

    def _pad(self, values: np.ndarray, region_value: float) -> np.ndarray:
        region_count = len(self.geometry.samples) - len(values)
        return np.append(values, np.full(region_count, float(region_value)))

    def _colour_pixels(
        self,
        buffer: PixelBuffer,
        crop: Crop | None,
        values: np.ndarray,
        palette: np.ndarray,
        signed: bool,
        vertex_values: np.ndarray | None = None,
    ) -> Image.Image:
        pixel_values, in_region = self._interpolate(buffer, crop, values)
        if crop is not None and vertex_values is not None:
            pixel_values = buffer.blend(vertex_values[crop.rows])
        colours = apply_palette(pixel_values, palette, signed)
        has_no_value = np.isnan(pixel_values)
        colours[has_no_value] = NO_VALUE_COLOUR
        if (
            crop
            and has_no_value.any()
            and (own := self._blend_input_colours(buffer, crop)) is not None
        ):
            colours[has_no_value] = (255 + own[has_no_value]) / 2
        colours[in_region] = REGION_COLOUR
        return buffer.to_image(colours)

    def _interpolate(
        self, buffer: PixelBuffer, crop: Crop | None, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each pixel's value, NaN outside the model's block, and the region's pixel mask.

        `crop` is None for a subset's buffer, whose vertices are not those of the input.
        """
        geometry, valid = self.geometry, np.ones(len(buffer.light), bool)
        if crop is not None and geometry.covered is not None:
            valid = buffer.blend(geometry.covered[crop.rows]) > 0.5
        columns = np.column_stack([self._pad(values, 0), self._pad(np.ones(len(values)), 0)])
        # Max pooling credits one copy of a repeated point, so the largest magnitude is kept.
        order = np.argsort(np.abs(columns[:, 0]))
        unique = np.zeros((len(geometry.unique_samples), 2))
        unique[geometry.unique_indices.ravel()[order]] = columns[order]
        if crop is not None and geometry.is_outdoors:  # each LiDAR point shows its own value
            rows, inverse = np.unique(buffer.corners[valid, 0], return_inverse=True)
            nearest = KDTree(geometry.unique_samples).query(crop.surface.vertices[rows])[1]
            total, weight = unique[nearest[inverse]].T
        else:
            total, weight = buffer.interpolate(
                geometry.unique_samples, geometry.radii, unique, valid
            ).T
        result, in_region = np.full(len(valid), np.nan, np.float32), np.zeros(len(valid), bool)
        result[valid], in_region[valid] = total / weight.clip(1e-6), weight < 0.5
        mask = geometry.input.channels.get(REGION) if self.shape.subject.region else None
        if crop is not None and mask is not None:  # the input's mask is finer than the samples
            in_region = buffer.blend(mask[crop.rows, 0]) > 0.5
        return result, in_region
