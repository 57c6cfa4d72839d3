"""Results as objects for `wandb.Run.log`. Nothing here starts a run or reaches the network."""

import math
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import wandb
from wandb.plot.custom_chart import CustomChart

from explainers.analysis.findings import Findings
from explainers.constants import PROTOCOLS
from explainers.results import ExplainedShape, Heatmap
from pointlens.utils.errors import require
from saliency_reports.diagnostics import build_sections
from saliency_reports.figures import colours
from saliency_reports.figures.cards import render_contact_sheet
from saliency_reports.figures.coordinates import append_region, to_display_frame
from saliency_reports.findings.cards import build_cards
from saliency_reports.loggers.wandb_scenes import build_scene
from saliency_reports.names import make_dotless_stem, make_file_stem, sanitize_text
from saliency_reports.storage.directory import ResultFolder
from saliency_reports.storage.formats import Summary
from saliency_reports.storage.selection import balance_records
from saliency_reports.storage.table import COLUMNS, SCORES, iter_table_rows
from saliency_reports.text import captions, finding_text

MAX_SHAPES = 8
MAX_POINTS = 100_000
"""W&B's viewer truncates a cloud at 300,000 points."""
MAX_DENSE_CLASSES = 100
"""Above this class count, the confusion matrix omits its empty cells."""


def _build_cloud(shape: ExplainedShape, heatmap: Heatmap, results: ResultFolder) -> wandb.Object3D:
    palette = colours.get_heatmap_palette(heatmap, results.colormap)
    rgb = colours.apply_palette(heatmap.saliency, palette, heatmap.signed)
    # W&B reads a fourth column as a category, so saliency is sent as RGB.
    points, rgb = append_region(shape, to_display_frame(shape, shape.points), rgb)
    cloud = np.column_stack([points.astype(float).round(4), rgb])
    blue, red = colours.get_colour_bar_labels(heatmap, results.class_names)
    sentences = [
        captions.describe_prediction(shape, results.class_names),
        captions.describe_deletion(heatmap, results.class_names),
        captions.describe_reliability(heatmap),
        f"Red: {red}. Blue: {blue}." if heatmap.signed else "",
    ]
    caption = " ".join(filter(None, sentences))
    return wandb.Object3D(cloud[:: math.ceil(len(cloud) / MAX_POINTS)], caption=caption)


def _build_curve_charts(summary: Summary, prefix: str) -> dict[str, CustomChart]:
    charts = {}
    for protocol in PROTOCOLS:
        curves: dict[str, Any] = {
            sanitize_text(method): scores["protocols"][protocol]["curves"]
            for method, scores in summary["methods"].items()
            if protocol in scores["protocols"]
        }
        if not curves:
            continue
        for curve_type, steps in (("deletion", "fractions"), ("insertion", "inserted_fractions")):
            charts[f"{prefix}_curves/{protocol}_{curve_type}"] = wandb.plot.line_series(
                xs=[curve[steps] for curve in curves.values()],
                ys=[curve[curve_type] for curve in curves.values()],
                keys=list(curves),
                title=f"{curve_type.capitalize()} by {protocol}",
                xname="fraction of points",
            )
    return charts


def _build_class_table(summary: Summary) -> wandb.Table:
    table = wandb.Table(columns=["class", "method", "protocol", "shapes", *SCORES])
    for method, scores in summary["methods"].items():
        for protocol, scored in scores["protocols"].items():
            for row in scored["classes"]:
                means = (row["deletion_auc"], row["insertion_auc"], row["gap"])
                table.add_data(row["name"], method, protocol, row["shapes"], *means)
    return table


def _build_findings_media(results: ResultFolder, prefix: str) -> dict[str, Any]:
    """Return a table of all findings, and figures of the shortcuts and the first groups."""
    findings = results.findings()
    if not findings or not findings["groups"]:
        return {}
    groups = finding_text.select_reported_groups(findings["groups"])
    rows = [
        [finding_text.format_shortcut_title(s), finding_text.describe_shortcut(s)]
        for s in findings["shortcuts"]
    ]
    rows += [
        [finding_text.format_group_title(g), text]
        for g in groups
        for text in finding_text.summarise_group(g)
    ]
    media: dict[str, Any] = {f"{prefix}_tables/findings": wandb.Table(["about", "finding"], rows)}
    first: Findings = {**findings, "groups": groups[:MAX_SHAPES]}
    for card in chain(*build_cards(first, results.load, results.colormap, results.class_names)):
        media[f"{prefix}_findings/{card.stem}"] = wandb.Image(render_contact_sheet(card))
    return media


def wandb_media(
    results: ResultFolder, summary: Summary, prefix: str, max_shapes: int = MAX_SHAPES
) -> dict[str, Any]:
    """Return 3-D heatmaps of `max_shapes` inputs, mean curves and tables, keyed by `prefix`.

    The shapes and their keys do not depend on the predictions, and a heatmap is for the true class
    if there is one, so that the step slider shows the same target throughout training.
    """
    records = results.records()
    media: dict[str, Any] = {}
    for scan in list(dict.fromkeys(r.input_name for r in records if r.scene))[:max_shapes]:
        shapes = [record.load() for record in records if record.input_name == scan]
        for method in dict.fromkeys(h.method for shape in shapes for h in shape.heatmaps):
            key = f"{prefix}_scenes/{make_file_stem(scan)}.{make_dotless_stem(method)}"
            media[key] = build_scene(shapes, method, results.colormap, MAX_POINTS)
    # Detections change from step to step, so they get no keys of their own.
    stable = [r for r in records if r.scene is None or r.scene["outcome"] == "region"]
    for record in balance_records(stable)[:max_shapes]:
        shape = record.load()
        # A true-class heatmap comes after the method's other one, and so replaces it.
        heatmaps = {h.method: h for h in shape.heatmaps if not h.signed or shape.versus is not None}
        for method, heatmap in heatmaps.items():
            key = f"{prefix}_heatmaps/{make_file_stem(shape.name)}.{make_dotless_stem(method)}"
            media[key] = _build_cloud(shape, heatmap, results)
    rows = islice(iter_table_rows(records, results.class_names), wandb.Table.MAX_ARTIFACT_ROWS)
    media[f"{prefix}_tables/shapes"] = wandb.Table(columns=list(COLUMNS), data=list(rows))
    media[f"{prefix}_tables/classes"] = _build_class_table(summary)
    for section in build_sections(results.path):
        media[f"{prefix}_tables/{section.key}"] = wandb.Table(list(section.columns), section.rows)
        media |= {f"{prefix}_figures/{path.stem}": wandb.Image(path) for path in section.figures}
    return media | _build_curve_charts(summary, prefix) | _build_findings_media(results, prefix)


class _UntruncatedTable(wandb.Table):
    """Charts read the run's copy of a table, which W&B would truncate at `MAX_ROWS`."""

    def _to_table_json(self, max_rows: int | None = None, warn: bool = True) -> dict[str, Any]:
        return super()._to_table_json(len(self.data), warn)


def wandb_confusion(matrix: np.ndarray, class_names: Sequence[str]) -> CustomChart:
    """Return a chart of `matrix[true, predicted]` counts. A large one omits its empty cells."""
    included = (matrix > 0) | np.eye(len(matrix), dtype=bool) | (len(matrix) <= MAX_DENSE_CLASSES)
    columns = ["Actual", "Predicted", "nPredictions"]
    rows = [[class_names[i], class_names[j], int(matrix[i, j])] for i, j in np.argwhere(included)]
    return wandb.plot_table(
        "wandb/confusion_matrix/v1",
        _UntruncatedTable(columns=list(columns), data=rows),
        fields={column: column for column in columns},
        string_fields={"title": "Confusion matrix"},
    )


def wandb_report(results: ResultFolder) -> wandb.Html:
    """Return the `report.html` of `results` as a W&B object."""
    path = results.report_path
    require(path.is_file(), f"{path} does not exist. Write the report first.")
    return wandb.Html(str(path), inject=False)
