"""Human fixation beside each method's map, as in the Grad-CAM paper."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from explainers.checks.gaze import GazeResult
from point_geometry.rendering.rasterisation import Projection, compute_view_axes
from saliency_reports.figures.colours import DEFAULT_COLORMAP, apply_palette, get_palette
from saliency_reports.figures.layout import PRINT_TEXT_SCALE, Panel, PanelRow, Text, compose_figure
from saliency_reports.figures.style import Style
from saliency_reports.figures.surfaces import Surface

_PANEL_SIZE = 200
_VIEW_AXES = compute_view_axes((0.3, 0.2, 1), up=(0, 1, 0))
_SATURATION_QUANTILE = 0.99  # with the maximum, a few vertices would leave the rest dark


def save_gaze_figure(results: Sequence[GazeResult], stem: Path) -> None:
    """Write a row for each mesh. Nothing is written if no shape has faces."""
    rows: list[PanelRow] = []
    for index, mesh in enumerate(results[0].meshes):
        vertices, faces = mesh.shape.vertices, mesh.shape.faces
        if faces is None:
            continue
        buffer = Surface(vertices, faces).render(Projection.fit(vertices, _VIEW_AXES, _PANEL_SIZE))
        gaze, panels = np.mean([view.fixation for view in mesh.views], axis=0), []
        for title, values in ("human gaze", gaze), *((r.method, r.maps[index]) for r in results):
            values = values - np.nanmin(values)
            values = buffer.blend(values / (np.nanquantile(values, _SATURATION_QUANTILE) or 1))
            image = buffer.to_image(apply_palette(values, get_palette(DEFAULT_COLORMAP)))
            panels.append(Panel(image, [] if rows else [Text(title)]))
        rows.append(PanelRow(panels, left=[Text(mesh.name)]))
    if rows:
        compose_figure(rows, Style(), text_scale=PRINT_TEXT_SCALE).save_png_and_pdf(stem)
