"""A grid of shapes by methods."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from explainers.results import Explanation
from saliency_reports.figures.heatmap import make_shared_colour_bars, select_heatmap
from saliency_reports.figures.layout import PRINT_TEXT_SCALE, Panel, PanelRow, Text, compose_figure
from saliency_reports.figures.renderer import Renderer
from saliency_reports.figures.style import Style
from saliency_reports.text.captions import describe_target, get_warning_label

_CELL_SIZE = 300


def save_grid(
    result: Explanation,
    stem: str | os.PathLike[str],
    methods: Sequence[str] | None = None,
    shapes: Sequence[int | str] | None = None,
    *,
    caption: str | None = None,
    **style: Any,
) -> None:
    """Write `stem.png` and `stem.pdf`, with a row for each shape and a column for each method.

    Args:
        result: The return value of `explain`.
        stem: The output path, without its extension.
        methods: The columns. By default, all.
        shapes: The rows, by name or index. By default, all.
        caption: Text for the footer.
        style: The fields of `Style`. Here `size` is 300 by default.
    """
    options, class_names = Style(**{"size": _CELL_SIZE, **style}), result.class_names
    keys = shapes or range(len(result.shapes))
    selected = [select_heatmap(result, None, key)[0] for key in keys]
    methods = [methods] if isinstance(methods, str) else methods
    methods = methods or [heatmap.method for heatmap in selected[0].asked]
    rows: list[PanelRow] = []
    for key, shape in zip(keys, selected, strict=True):
        renderer, panels = Renderer(shape, options), []
        for method in methods:
            heatmap = select_heatmap(result, method, key)[1]
            title = [] if rows else [Text(method + " (control)" * (heatmap.role == "control"), 15)]
            warning = [Text(get_warning_label(heatmap) or "", tone="warning")]
            panels.append(Panel(renderer.render_heatmap(heatmap), title, warning))
        target = Text(f"for {describe_target(shape.asked[0], class_names)}", tone="muted")
        rows.append(PanelRow(panels, left=[Text(shape.name, 15), target]))
    bars = make_shared_colour_bars([s.asked[0] for s in selected], class_names, options.colormap)
    compose_figure(
        rows, options, colour_bars=bars, footer=[Text(caption or "")], text_scale=PRINT_TEXT_SCALE
    ).save_png_and_pdf(Path(stem))
