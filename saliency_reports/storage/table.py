"""`shapes.csv`: one row for each shape, method and target."""

from __future__ import annotations  # `inspect.signature` must not evaluate `DataFrame`

import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from explainers.constants import Protocol
from explainers.metrics.statistics import get_exclusion_reason
from explainers.results import ExplainedShape, Explanation, Heatmap
from pointlens.utils.atomic import write_atomically
from saliency_reports.storage.heatmap_files import get_heatmap_stem
from saliency_reports.storage.records import Record

if TYPE_CHECKING:
    from pandas import DataFrame

Cell = str | int | float | bool | None
SCORES = ("deletion_auc", "insertion_auc", "gap")
_COLUMN_ORDER: tuple[Protocol, ...] = ("smoothing", "dropping")
_INPUT_COLUMNS = {
    "input_points": "point_count",
    "input_frame": "frame",
    "input_up_axis": "up_axis",
    "input_channels": "channels",
    "model_output": "output",
}
_SCENE_COLUMNS = ("scan", "outcome", "distance", "point_count", "margin", "outside_fraction")
COLUMNS = (
    *("shape", "method", "label", "predicted", "target", "probability", "correct", "counted"),
    *(f"{protocol}_{score}" for protocol in _COLUMN_ORDER for score in SCORES),
    *("least_deletion", "least_insertion", "surviving_score", "constant", "survives_smoothing"),
    *("nan_rows", "evaluations", "files"),
    *("least_removed", "least_kept", "relied_on", "scale", "reliability", "versus"),
    *_INPUT_COLUMNS,
    *_SCENE_COLUMNS,
)


def round_finite(value: float | np.floating | None, digits: int = 6) -> float | None:
    """Round `value` to `digits`. Return None unless it is finite, as strict JSON requires."""
    return round(float(value), digits) if value is not None and math.isfinite(value) else None


def _get_threshold_fractions(heatmap: Heatmap, protocol: Protocol) -> tuple[Cell, Cell]:
    curves = heatmap.curves.get(protocol)
    if curves is None or heatmap.signed:  # a fraction of a log-odds score is undefined
        return None, None
    deleted, inserted = curves.min_deletion_step, curves.min_insertion_step
    return (
        None if deleted is None else round_finite(curves.fractions[deleted]),
        None if inserted is None else round_finite(curves.inserted_fractions[inserted]),
    )


def iter_table_rows(
    records: Iterable[Record], class_names: Sequence[str], shapes: Iterable[ExplainedShape] = ()
) -> Iterator[list[Cell]]:
    """Yield rows of `COLUMNS`, sorted by shape, target (the requested one first) and method.

    `shapes` are the `records` without their geometry, if they are already loaded.
    """
    for record, shape in zip_longest(records, shapes):
        yield from _iter_shape_rows(
            shape or record.load(geometry=False), class_names, record.nan_rows
        )


def to_dataframe(result: Explanation) -> DataFrame:
    """Return the rows of `shapes.csv` for `result`, without the `files` column."""
    from pandas import DataFrame

    rows: list[list[Cell]] = []
    for shape in result.shapes:
        source = shape.subject.source
        rows += _iter_shape_rows(shape, result.class_names, source.shape.missing if source else 0)
    return DataFrame(rows, columns=list(COLUMNS)).drop(columns="files")


def _iter_shape_rows(
    shape: ExplainedShape, class_names: Sequence[str], nan_rows: int
) -> Iterator[list[Cell]]:
    model_input: Any = shape.model_input or {}
    scene: Any = shape.scene or {}
    values = [*map(model_input.get, _INPUT_COLUMNS.values()), *map(scene.get, _SCENE_COLUMNS)]
    counted = get_exclusion_reason(shape) is None
    target_keys = list(dict.fromkeys([shape.target_key, *(h.target_key for h in shape.heatmaps)]))
    for heatmap in sorted(
        shape.heatmaps, key=lambda h: (target_keys.index(h.target_key), h.method)
    ):
        by_protocol = [heatmap.curves.get(protocol) for protocol in _COLUMN_ORDER]
        yield [
            shape.name,
            heatmap.method,
            None if shape.label is None else class_names[shape.label],
            class_names[shape.target if shape.kind == "detection" else shape.predicted],
            class_names[heatmap.target],
            round_finite(shape.probabilities[heatmap.target]),
            None if shape.label is None else not shape.misclassified,
            counted and heatmap.target_key == shape.target_key,
            *(round_finite(getattr(c, score, None)) for c in by_protocol for score in SCORES),
            *_get_threshold_fractions(heatmap, "smoothing"),
            round_finite(heatmap.surviving_score),
            heatmap.constant,
            heatmap.survives_smoothing,
            nan_rows,
            heatmap.evaluations,
            get_heatmap_stem(shape, heatmap),
            *_get_threshold_fractions(heatmap, "dropping"),
            heatmap.relied_on,
            round_finite(heatmap.scale),
            round_finite(heatmap.reliability),
            None if heatmap.versus is None else class_names[heatmap.versus],
            *map(_to_cell, values),
        ]


def _to_cell(value: Cell | list[str]) -> Cell:
    if isinstance(value, list):
        return " ".join(value)
    return round_finite(value) if isinstance(value, float) else value


def _escape_formula(cell: Cell) -> Cell:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@＝＋－＠")):
        return f"'{cell}"
    return cell


def write_csv(path: Path, rows: Iterable[list[Cell]]) -> None:
    with write_atomically(path) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        # Quoting all text also keeps it intact where a spreadsheet splits at semicolons or tabs.
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        text.write(",".join(COLUMNS) + "\n")
        writer.writerows(map(_escape_formula, row) for row in rows)
        text.detach()
