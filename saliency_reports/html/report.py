"""`report.html`: a run's findings and statistics, and 3-D views of a selection of its shapes."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from explainers.constants import PROTOCOLS, Protocol
from explainers.metrics.statistics import ProtocolScores, rank_methods
from explainers.results import ExplainedShape, format_model_input
from explainers.scenes.aggregation import summarize_objects
from saliency_reports.diagnostics import Section
from saliency_reports.figures.cards import Card
from saliency_reports.figures.class_means import draw_class_means
from saliency_reports.figures.colours import assign_method_colours
from saliency_reports.html import links
from saliency_reports.html.templating import write_page
from saliency_reports.html.views import (
    MAX_VIEWS,
    Json,
    compute_face_budget,
    count_views,
    pack_views,
    serialise_view,
)
from saliency_reports.names import sanitize_text
from saliency_reports.storage.formats import Summary
from saliency_reports.storage.records import Record
from saliency_reports.storage.selection import order_for_report
from saliency_reports.storage.table import round_finite
from saliency_reports.text import captions, finding_text
from saliency_reports.text.verdict import describe_verdict

_METHODS_BEFORE_CONTROL = 3  # of the viewer's four panels
_BAR_MARGIN = 0.05


def _rank_scores(summary: Summary, protocol: Protocol) -> list[Json]:
    return [
        {"method": method, **scores}
        for method in rank_methods(summary, protocol)
        if (scores := summary["methods"][method]["protocols"].get(protocol))
    ]


def _compute_gap_range(rankings: dict[Protocol, list[Json]]) -> tuple[float, float]:
    """Return one range for all bars. It includes zero, and clips very wide intervals."""
    gaps = [row["gap"] for rows in rankings.values() for row in rows]
    limit = 3 * max((abs(gap["mean"] or 0) for gap in gaps), default=0)
    ends = [0, *(gap[key] or 0 for gap in gaps for key in ("mean", "low", "high"))]
    low, high = max(min(ends), -limit), min(max(ends), limit)
    margin = _BAR_MARGIN * (high - low or 1)
    return low - margin, high + margin


def _select_first_methods(summary: Summary, protocol: Protocol) -> list[str]:
    """Return the best methods, followed by the controls, for the viewer's panels."""
    ranked = rank_methods(summary, protocol)
    controls = [method for method in ranked if summary["methods"][method]["role"] == "control"]
    return [m for m in ranked if m not in controls][:_METHODS_BEFORE_CONTROL] + controls


def _make_cell(value: float, is_probability: bool) -> tuple[float, str] | None:
    """Return the sort key and the text of a list cell, or None if `value` is not finite."""
    key = round_finite(value)
    return None if key is None else (key, captions.format_score(value, is_probability))


def _make_list_entry(shape: ExplainedShape, methods: list[str], view: int | None) -> Json:
    gaps: dict[str, list[Any]] = {}
    for heatmap in shape.asked:
        for protocol, curves in heatmap.curves.items():
            cells = gaps.setdefault(protocol, [None] * len(methods))
            cells[methods.index(heatmap.method)] = _make_cell(curves.gap, heatmap.is_probability)
    has_classes = shape.kind in ("class", "region", "detection")
    predicted = shape.target if shape.scene else shape.predicted
    return {
        "name": sanitize_text(shape.name),
        "label": shape.label,
        "predicted": predicted if has_classes else None,
        "outcome": shape.scene and shape.scene["outcome"].replace("_", " "),
        "misclassified": shape.misclassified,
        "score": _make_cell(shape.probabilities[predicted], has_classes),
        "warnings": sorted(set(filter(None, map(captions.get_warning_label, shape.asked)))),
        "gaps": gaps,
        "view": view,
    }


def _list_mean_curves(scores: ProtocolScores, is_probability: bool) -> list[Json]:
    """Return the curves over all classes, with an index of None, then those of each class."""
    overall = (None, scores["shapes"], scores["gap"]["mean"], scores["curves"])
    classes = [(c["index"], c["shapes"], c["gap"], c["curves"]) for c in scores["classes"]]
    return [
        {"index": index, "shapes": shapes, "curves": curves}
        | {"gap": captions.format_score(gap, is_probability)}
        for index, shapes, gap, curves in (overall, *classes)
    ]


def _serialise_methods(summary: Summary, is_probability: bool) -> list[Json]:
    return [
        {
            "name": sanitize_text(method),
            "colour": colour,
            "protocols": {
                protocol: _list_mean_curves(scores, is_probability)
                for protocol, scores in summary["methods"][method]["protocols"].items()
            },
        }
        for method, colour in assign_method_colours(summary).items()
    ]


def _get_error_summary(summary: Summary) -> Summary | None:
    """Return `summary` with the scores of the misclassified shapes, if any were scored."""
    errors = summary.get("errors")
    if not errors or not any(scores["protocols"] for scores in errors["methods"].values()):
        return None
    return {**summary, "methods": errors["methods"], "counted": errors["shapes"]}


def _list_findings(summary: Summary, notes: Sequence[str]) -> list[str]:
    errors, confusions = _get_error_summary(summary), finding_text.describe_confusions(summary)
    if errors and summary["counted"] and errors["counted"] > 1:
        verdict = describe_verdict(errors, is_probability=False)[:2]
        confusions += f" For their maps, in log-odds: {' '.join(verdict)}"
    sentences = [confusions, finding_text.describe_shortcut_coverage(summary), *notes]
    sentences += captions.describe_channels(summary) + captions.list_warnings(summary)
    return list(filter(None, sentences))


def _select_shapes(
    records: list[Record], shapes: Sequence[ExplainedShape], pictured: Iterable[str]
) -> list[str]:
    """Return the names to show in 3-D. The last ones are dropped if the page is too large."""
    names = [record.name for record in order_for_report(records)[: count_views(len(records))]]
    scans = {shape.name: links.get_scan_name(shape) for shape in shapes}
    shown_scans = {scans[name] for name in names} - {None}
    neighbours = [name for name, scan in scans.items() if scan in shown_scans][:MAX_VIEWS]
    return list(dict.fromkeys([*names[:1], *pictured, *names, *neighbours]))


def write_report(
    path: Path,
    records: list[Record],
    summary: Summary,
    colormap: str,
    shortcuts: Sequence[Card] = (),
    groups: Sequence[Card] = (),
    notes: Sequence[str] = (),
    sections: Sequence[Section] = (),
    shapes: Iterable[ExplainedShape] | None = None,
) -> None:
    """Write the page.

    Args:
        path: The output file.
        records: All stored shapes.
        summary: Their statistics.
        colormap: A Matplotlib name.
        shortcuts: The cards of confirmed shortcuts.
        groups: The cards of the other findings.
        notes: Further sentences for the findings.
        sections: Further tables and figures.
        shapes: The `records` without their geometry, if they are already loaded.
    """
    findings, coverage = _list_findings(summary, notes), captions.describe_coverage(summary)
    only_errors = None if summary["counted"] else _get_error_summary(summary)
    summary = only_errors or summary
    class_names, methods = summary["class_names"], list(summary["methods"])
    shapes = list(shapes or (record.load(geometry=False) for record in records))
    by_name, cards = {record.name: record for record in records}, [*shortcuts, *groups]
    regions = links.collect_regions(cards)
    names = _select_shapes(records, shapes, regions)
    options = class_names, colormap, compute_face_budget(len(names))
    views = pack_views(
        (name, serialise_view(by_name[name].load(), *options, regions.get(name))) for name in names
    )
    view_indices = dict(zip(names, range(len(views)), strict=False))
    entries = [_make_list_entry(shape, methods, view_indices.get(shape.name)) for shape in shapes]
    is_probability = not only_errors and all(h.is_probability for s in shapes for h in s.asked)
    rankings = {p: rows for p in PROTOCOLS if (rows := _rank_scores(summary, p))}
    objects = summarize_objects(shapes)
    write_page(
        path,
        "report.html",
        views,
        first_methods=_select_first_methods(summary, next(iter(rankings), PROTOCOLS[0])),
        summary=summary,
        overview={
            "classNames": [sanitize_text(name) for name in class_names],
            "protocols": [p for p in PROTOCOLS if any(p in entry["gaps"] for entry in entries)],
            "areProbabilities": is_probability,
            "methods": _serialise_methods(summary, is_probability),
            "shapes": entries,
        },
        verdict=describe_verdict(summary, is_probability),
        model_input=next((format_model_input(s.model_input) for s in shapes if s.model_input), ""),
        labelled=sum(record.label is not None for record in records),
        error_count=sum(record.misclassified for record in records),
        findings=findings,
        shortcuts=shortcuts,
        groups=groups,
        links={card.stem: links.link_thumbnails(card, view_indices) for card in cards},
        scans=links.build_scan_overviews(shapes, view_indices, lambda name: by_name[name].load()),
        class_means=objects and draw_class_means(objects, colormap).to_image(),
        sections=sections,
        warnings=sorted({name for entry in entries for name in entry["warnings"]}),
        rankings=rankings,
        gap_range=_compute_gap_range(rankings),
        colours=assign_method_colours(summary),
        coverage=coverage,
        settings={key: json.dumps(v, ensure_ascii=False) for key, v in summary["settings"].items()},
    )
