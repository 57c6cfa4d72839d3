"""The robustness plot, and rows of training shapes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from explainers.inputs.sample import Sample
from saliency_reports.figures.canvas import Polyline
from saliency_reports.figures.charts import draw_chart, draw_legend
from saliency_reports.figures.colours import assign_line_colours
from saliency_reports.figures.layout import TEXT_SIZE, Panel, PanelRow, Text, compose_figure
from saliency_reports.figures.strips import render_points
from saliency_reports.figures.style import Style

_THUMBNAIL_SIZE = 150

SampleRow = tuple[str, Sequence[tuple[Sample, str]]]
"""A heading, and samples with their captions."""


def save_robustness_plot(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    """Plot accuracy by severity, from the records of `evaluate_robustness`."""
    clean, *corrupted = rows
    colours, style = assign_line_colours(dict.fromkeys(r["corruption"] for r in corrupted)), Style()
    lines = []
    for name, colour in colours.items():
        points = [(r["severity"], r["accuracy"]) for r in rows if r["corruption"] == name]
        lines.append(Polyline(np.array([(0, clean["accuracy"]), *points]), colour, 2))
    x_ticks: dict[float, str] = {row["severity"]: str(row["severity"]) for row in rows}
    chart = draw_chart(lines, x_ticks, {y: f"{y:.0%}" for y in (0, 0.5, 1)}, style, TEXT_SIZE)
    entries = [(name, colour, False) for name, colour in colours.items()]
    panels = chart, draw_legend(entries, style.size, style, TEXT_SIZE)
    header = [Text("Accuracy by severity", 20, bold=True)]
    compose_figure([PanelRow([Panel(p)]) for p in panels], style, header=header).save_png(path)


def save_sample_rows(path: Path, rows: Sequence[SampleRow]) -> None:
    """Draw one row of captioned thumbnails for each entry of `rows`."""

    def draw(sample: Sample, caption: str) -> Panel:
        image = render_points(sample.cloud.positions, sample.up, _THUMBNAIL_SIZE)
        return Panel(image, below=[Text(sample.name, 11, "muted"), Text(caption, 11)])

    panel_rows = [
        PanelRow([draw(*entry) for entry in entries], above=[Text(heading, bold=True)])
        for heading, entries in rows
    ]
    compose_figure(panel_rows, Style(), text_scale=1).save_png(path)
