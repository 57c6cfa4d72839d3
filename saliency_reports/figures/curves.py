"""Mean curves by class, and the figures that a run writes."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np

from explainers.constants import PROTOCOLS, Protocol
from explainers.metrics.statistics import MeanCurves
from explainers.scenes.aggregation import summarize_objects
from pointlens.utils.errors import require
from saliency_reports.figures.canvas import Polyline
from saliency_reports.figures.charts import compute_score_range, draw_chart, draw_legend
from saliency_reports.figures.class_means import draw_class_means
from saliency_reports.figures.colours import assign_method_colours
from saliency_reports.figures.coordinates import to_display_frame
from saliency_reports.figures.layout import PRINT_TEXT_SCALE, Panel, PanelRow, Text, compose_figure
from saliency_reports.figures.strips import (
    get_scored_protocols,
    save_smoothing_sequence,
    save_strip,
)
from saliency_reports.figures.style import Style
from saliency_reports.names import make_file_stem
from saliency_reports.storage.formats import Summary
from saliency_reports.storage.records import Record
from saliency_reports.storage.selection import order_for_report

MAX_STRIP_SHAPES = 4
MAX_CLASS_PANELS, _MAX_COLUMNS = 59, 6  # with the overall mean, ten rows fill one page
_MIN_FIGURE_WIDTH, _MIN_PANEL_WIDTH, _TICK_TEXT_SIZE = 880, 260, 17  # in pixels


def _group_curves(summary: Summary, protocol: Protocol) -> list[tuple[str, dict[str, MeanCurves]]]:
    """Return each panel's title and its curves by method."""
    overall = {}
    by_class: dict[int, dict[str, MeanCurves]] = defaultdict(dict)
    for method, scores in summary["methods"].items():
        if scored := scores["protocols"].get(protocol):
            overall[method] = scored["curves"]
            for entry in scored["classes"]:
                by_class[entry["index"]][method] = entry["curves"]
    indices = sorted(by_class)[:MAX_CLASS_PANELS]
    groups = [(summary["class_names"][index], by_class[index]) for index in indices]
    title = "All classes" if len(indices) == len(by_class) else f"All {len(by_class)} classes"
    return [(title, overall), *groups] if len(groups) > 1 else groups


def save_class_curves(
    summary: Summary, stem: Path | str, protocol: Protocol = PROTOCOLS[0]
) -> None:
    """Write a panel for each class, with each method's mean deletion and insertion curves.

    Args:
        summary: The return value of `load_summary` or `save`.
        stem: The output path, without `.png` and `.pdf`.
        protocol: `dropping` or `smoothing`.
    """
    groups = _group_curves(summary, protocol)
    require(groups, f"No shape was counted under the {protocol} protocol, so there are no curves.")
    colours = assign_method_colours(summary)
    columns = min(math.ceil(math.sqrt(len(groups))), _MAX_COLUMNS)
    style = Style(size=max(_MIN_FIGURE_WIDTH // columns, _MIN_PANEL_WIDTH))
    lines_by_panel = [
        [
            Polyline(np.array(xy, float).T, colours[method], 2.5, dashed)
            for method, curves in by_method.items()
            for xy, dashed in (
                ((curves["fractions"], curves["deletion"]), False),
                ((curves["inserted_fractions"], curves["insertion"]), True),
            )
        ]
        for _, by_method in groups
    ]
    scores = np.concatenate([line.points[:, 1] for lines in lines_by_panel for line in lines])
    y_ticks = {float(y): f"{y:.2g}" for y in np.linspace(*compute_score_range(scores), 3)}
    x_ticks = {0: "0%", 0.5: "50%", 1: "100%"}
    panels = [
        Panel(draw_chart(lines, x_ticks, y_ticks, style, _TICK_TEXT_SIZE), [Text(title)])
        for (title, _), lines in zip(groups, lines_by_panel, strict=True)
    ]
    entries = [(method, colours[method], False) for method in groups[0][1]]
    black = style.text_colours["plain"]
    entries += [("deletion", black, False), ("insertion", black, True)]
    legend = Panel(draw_legend(entries, columns * style.size, style, 22))
    rows = [PanelRow(row) for row in ([legend], *batched(panels, columns, strict=False))]
    footer = [Text(f"Score by fraction of points deleted, or left intact ({protocol} protocol)")]
    compose_figure(rows, style, footer=footer, text_scale=PRINT_TEXT_SCALE).save_png_and_pdf(stem)


def iterate_figure_jobs(
    directory: Path, records: list[Record], summary: Summary, colormap: str
) -> Iterator[Callable[[], None]]:
    """Yield a writer of each figure: the first few shapes' strips and levels, and the curves."""
    for record in order_for_report(records)[:MAX_STRIP_SHAPES]:
        shape, stem = record.load(), directory / make_file_stem(record.name)
        if shape.pyramid is not None and shape.subject.region is None:
            levels = to_display_frame(shape, shape.pyramid)
            yield partial(save_smoothing_sequence, levels, "z", f"{stem}.levels")
        if get_scored_protocols(shape):
            yield partial(save_strip, shape, summary["class_names"], f"{stem}.strip", colormap)
    for protocol in PROTOCOLS:
        if _group_curves(summary, protocol):
            yield partial(save_class_curves, summary, directory / f"curves_{protocol}", protocol)
    scan_entries = (r.load(geometry=False) for r in records if r.input_name != r.name)
    if objects := summarize_objects(scan_entries):
        yield partial(
            draw_class_means(objects, colormap).save_png_and_pdf, directory / "class_means"
        )
