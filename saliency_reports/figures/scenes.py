"""Boxes and scale bars over the views of a scene, and class mean maps in box coordinates."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from point_geometry.boxes import BOX_EDGES
from point_geometry.rendering.rasterisation import Projection
from saliency_reports.figures.canvas import Canvas, Label, Polyline
from saliency_reports.figures.fonts import measure_text
from saliency_reports.figures.renderer import Renderer
from saliency_reports.figures.style import Style

OUTCOME_COLOURS = {
    "detection": "#0072b2",
    "hit": "#009e73",
    "false_positive": "#d55e00",
    "miss": "#cc2f8a",
    "region": "#009e73",
    "wrong_segment": "#d55e00",
}
_MAX_BAR_FRACTION = 0.3  # of the image width
_MIN_MARKER_RADIUS = 0.03  # of the image width


def annotate_view(
    image: Image.Image,
    projection: Projection,
    style: Style,
    boxes: Sequence[tuple[np.ndarray, str]] = (),
    unit: str = "m",
) -> Canvas:
    """Draw a scale bar and each box, given as `(8, 3)` corners and a colour, over `image`."""
    size, colour = image.width, style.text_colours["plain"]
    text_size = max(size // 32, min(size // 16, 15))
    canvas = Canvas(size, size + text_size)  # the scale bar lies below the points
    canvas.paste(image)
    for corners, box_colour in boxes:
        edges = projection(corners)[BOX_EDGES, :2] + 0.5
        canvas.lines += [Polyline(edge, box_colour, max(size / 320, 1)) for edge in edges]
    max_length = _MAX_BAR_FRACTION * size / projection.scale
    power = 10 ** np.floor(np.log10(max_length))
    length = power * max(factor for factor in (1, 2, 5) if factor * power <= 1.001 * max_length)
    x, y = 0.04 * size, 0.99 * size + text_size
    bar = np.array([(x, y), (x + length * projection.scale, y)])
    canvas.lines.append(Polyline(bar, colour, size / 160))
    canvas.labels.append(Label(x, y - size / 70, f"{length:g} {unit}", text_size, colour))
    return canvas


def draw_close_up(renderer: Renderer, image: Image.Image) -> Image.Image | Canvas:
    """Add the box and a scale bar to a view from `renderer.camera`, if it is of a scene."""
    geometry, scene = renderer.geometry, renderer.shape.scene
    if not geometry.is_scene:
        return image
    boxes = []
    if scene is not None and geometry.box is not None:
        boxes.append((geometry.box, OUTCOME_COLOURS[scene["outcome"]]))
    projection = renderer.get_buffer(renderer.camera).projection
    return annotate_view(image, projection, renderer.style, boxes, geometry.unit)


def draw_overview(renderer: Renderer) -> Image.Image | Canvas:
    """Draw the whole input. A scene gets all of its boxes, and a circle around the shape's own."""
    geometry, style = renderer.geometry, renderer.style
    image, projection = renderer.render_overview(), renderer.overview_buffer.projection
    if not geometry.is_scene:
        return image
    boxes = [
        (geometry.get_corners(entry), OUTCOME_COLOURS[entry["outcome"]])
        for entry in geometry.scene_objects
        if geometry.box is not None
    ]
    canvas = annotate_view(image, projection, style, boxes, geometry.unit)
    x, size = 0.96 * style.size, canvas.labels[0].size
    for outcome in sorted({entry["outcome"] for entry in geometry.scene_objects if boxes}):
        text = outcome.replace("_", " ")
        y = canvas.labels[0].y
        canvas.labels.append(Label(x, y, text, size, OUTCOME_COLOURS[outcome], "right"))
        x -= measure_text(text, size) + size
    focus = projection(geometry.focus)[:, :2] + 0.5
    radius = np.hypot(*np.ptp(focus, axis=0)) / 2 + _MIN_MARKER_RADIUS * style.size / 2
    angles = np.linspace(0, 2 * np.pi, 48)
    circle = max(radius, _MIN_MARKER_RADIUS * style.size) * np.c_[np.cos(angles), np.sin(angles)]
    centre = (focus.min(0) + focus.max(0)) / 2
    canvas.lines.append(Polyline(centre + circle, style.text_colours["plain"], style.size / 320))
    return canvas
