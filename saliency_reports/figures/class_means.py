"""Each detected class's mean map in box coordinates, overall and by distance."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from explainers.scenes.aggregation import GRID_EXTENT, GRID_SHAPE, ClassSummary
from point_geometry.boxes import compute_corners
from saliency_reports.figures.cameras import Camera
from saliency_reports.figures.canvas import Canvas
from saliency_reports.figures.colours import apply_palette, get_palette
from saliency_reports.figures.layout import (
    PRINT_TEXT_SCALE,
    ColourBar,
    Panel,
    PanelRow,
    Text,
    compose_figure,
)
from saliency_reports.figures.scenes import annotate_view
from saliency_reports.figures.style import Style
from saliency_reports.figures.surfaces import Surface
from saliency_reports.text.captions import format_count

_PANEL_SIZE, _MAX_RANGES = 300, 3
_VIEWS = {"From the side": (Camera(-90, 0), 1), "From above": (Camera(-90, 90), 2)}
"""Each view's camera, and the axis along which it averages."""


def _draw_view(summary: ClassSummary, view: str, limits: np.ndarray, style: Style) -> Canvas:
    camera, axis = _VIEWS[view]
    size, positions = np.array(summary["size"]), np.reshape(summary["positions"], (-1, 3))
    positions[:, axis] = 0
    cells, inverse = np.unique(positions, axis=0, return_inverse=True)
    means = np.bincount(inverse, summary["saliency"]) / np.bincount(inverse)
    corners = compute_corners(np.r_[0, 0, 0, size, 0])
    projection = camera.fit(GRID_EXTENT * 1.1 * corners, style.size)
    # Each cell is a flat quad of one colour.
    offsets = compute_corners(np.r_[0, 0, 0, GRID_EXTENT * size / GRID_SHAPE, 0])
    offsets = np.unique(offsets * (np.arange(3) != axis), axis=0)
    faces = 4 * np.arange(len(cells))[:, None, None] + [(0, 1, 2), (1, 2, 3)]
    surface = Surface((cells[:, None] + offsets).reshape(-1, 3), faces.reshape(-1, 3))
    buffer = surface.render(projection)
    values = (means[buffer.corners[:, 0] // 4] - limits[0]) / (np.ptp(limits) or 1)
    image = buffer.to_image(apply_palette(values, get_palette(style.colormap)))
    return annotate_view(image, projection, style, [(corners, style.text_colours["plain"])])


def _describe_summary(summary: ClassSummary) -> list[Text]:
    fraction = summary["outside_fraction"]
    outside = "" if fraction is None else f"{fraction:z.0%} from outside"
    return [Text(format_count(summary["count"], "detection")), Text(outside, tone="muted")]


def draw_class_means(summaries: Sequence[ClassSummary], colormap: str) -> Canvas:
    """Draw a row for each class in `summaries`, which come from `summarize_objects`."""
    style, rows = Style(size=_PANEL_SIZE, colormap=colormap), []
    for name, group in groupby(summaries, lambda summary: summary["class_name"]):
        overall, *by_range = group
        limits = np.quantile(overall["saliency"] or [0], (0.05, 0.95))
        panels = [Panel(_draw_view(overall, view, limits, style), [Text(view)]) for view in _VIEWS]
        for summary in by_range[:_MAX_RANGES]:
            title = Text("At {:g} to {:g} m".format(*summary["distance_range"] or ()))
            view = _draw_view(summary, "From the side", limits, style)
            panels.append(Panel(view, [title], _describe_summary(summary)))
        rows.append(PanelRow(panels, left=[Text(name, 15, bold=True), *_describe_summary(overall)]))
    bar = ColourBar(get_palette(colormap), "least important", "most important")
    note = (
        "Mean maps in a box of the mean size, facing right; each class has its own colour range. "
        "“From outside” is the part of the score that is lost without the points outside the box."
    )
    footer = [Text(note, tone="muted")]
    return compose_figure(
        rows, style, colour_bars=[bar], footer=footer, text_scale=PRINT_TEXT_SCALE
    )
