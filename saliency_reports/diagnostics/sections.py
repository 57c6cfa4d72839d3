"""`diagnostics.json` as plain-text sections, for the report, the terminal and W&B."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from saliency_reports.storage.formats import read_json

MAX_REMAINING_SUCCESS = 0.1
"""A shortcut remains if inserting it wins over more than this fraction of further shapes."""
_LISTED_SHAPES, _LISTED_CLASSES = 3, 3


@dataclass(frozen=True)
class Section:
    """A titled table with figures. All strings are plain text."""

    key: str
    title: str
    text: str
    columns: list[str]
    rows: list[list[str]]
    figures: list[Path]


def get_figure_path(directory: Path, key: str) -> Path:
    return directory / "figures" / f"diagnostics.{key}.png"


def build_sections(directory: Path) -> list[Section]:
    """Return a section for each analysis that is stored in the result `directory`."""
    stored = _load(directory)
    return [
        Section(
            key,
            *describe(stored[key]),
            [p for p in [get_figure_path(directory, key)] if p.exists()],
        )
        for key, describe in _DESCRIPTIONS.items()
        if stored.get(key)
    ]


def build_comparison_sections(first: Path, second: Path) -> list[Section]:
    """Return the accuracy, robustness and shortcut success of two models, side by side."""
    a, b = _load(first), _load(second)
    if not (a.get("robustness") and b.get("robustness")):
        return []
    rows = [
        [_name_condition(x), f"{x['accuracy']:.1%}", f"{y['accuracy']:.1%}"]
        for x, y in zip(a["robustness"]["rows"], b["robustness"]["rows"], strict=True)
        if x["severity"] in (0, 2)
    ]
    rows += [
        [f"Success of the {x['class']} shortcut", _describe_success(x), _describe_success(y)]
        for x, y in zip(a.get("shortcuts", ()), b.get("shortcuts", ()), strict=False)
    ]
    text = f"Accuracy on {a['robustness']['count']} shapes, and the first model's shortcuts."
    figures = [get_figure_path(directory, "robustness") for directory in (first, second)]
    return [Section("repair", "Before and after", text, ["", "a", "b"], rows, figures)]


def _load(directory: Path) -> dict[str, Any]:
    path = directory / "diagnostics.json"
    return read_json(path) if path.exists() else {}


def _name_condition(row: dict[str, Any]) -> str:
    return f"{row['corruption']} {row['level']:g}" if row["severity"] else "unchanged"


def _describe_success(shortcut: dict[str, Any]) -> str:
    remains = shortcut["success"] - shortcut["baseline"] > MAX_REMAINING_SUCCESS
    return f"{shortcut['success']:.0%} ({'present' if remains else 'absent'})"


_Description = tuple[str, str, list[str], list[list[str]]]


def _describe_removal(rows: Sequence[dict[str, Any]]) -> _Description:
    columns = ["Shape", "Points", "Score", "Without", "Without random", "Only", "Only random", "p"]
    cells = [[v if isinstance(v, str) else f"{v:.4g}" for v in row.values()] for row in rows]
    text = "The score without the region and with only it, beside random patches of its size."
    return "Removal test", text, columns, cells


def _describe_shortcuts(shortcuts: Sequence[dict[str, Any]]) -> _Description:
    text = "How many shapes of other classes are given the class once the shortcut is inserted."
    rows = [
        [s["class"], str(s["count"]), f"{s['baseline']:.0%}", _describe_success(s)]
        for s in shortcuts
    ]
    return "Shortcut success", text, ["Class", "Shapes", "Unchanged", "With the shortcut"], rows


def _describe_robustness(stored: dict[str, Any]) -> _Description:
    clean, *corrupted = stored["rows"]
    text = f"Accuracy on {stored['count']} shapes is {clean['accuracy']:.1%} without corruption."
    if occlusion := stored["occlusion"]:
        text += (
            f" On {occlusion['count']} shapes, the saliency that an occlusion removes has a rank "
            f"correlation of {occlusion['map']:.2f} with the score drop "
            f"({occlusion['control']:.2f} for the distance from the centroid)."
        )
    rows = []
    for name, drops in stored["class_drops"].items():
        cells = [
            f"{r['accuracy']:.0%} at {r['level']:g}" for r in corrupted if r["corruption"] == name
        ]
        worst = [f"{c} (-{drop:.0%})" for c, drop in drops.items() if drop > 0][:_LISTED_CLASSES]
        rows.append([name, *cells, ", ".join(worst)])
    columns = ["Corruption", "Severity 1", "Severity 2", "Severity 3", "Largest mean drops"]
    return "Robustness", text, columns, rows


def _describe_influence(groups: Sequence[dict[str, Any]]) -> _Description:
    def list_shapes(shapes: Sequence[dict[str, Any]]) -> str:
        return ", ".join(f"{s['name']} ({s['score']:.2f})" for s in shapes[:_LISTED_SHAPES])

    text = "The cosine of last-layer gradients, averaged over each group. It is an estimate."
    rows = [[g["title"], list_shapes(g["supporting"]), list_shapes(g["opposing"])] for g in groups]
    return "Influential training shapes", text, ["Prediction", "Supporting", "Opposing"], rows


def _describe_labels(shapes: Sequence[dict[str, Any]]) -> _Description:
    text = (
        "Training shapes whose label the model contradicts most. Inspect them before relabelling."
    )
    rows = [[s["name"], s["label"], s["predicted"], f"{s['log_odds']:.1f}"] for s in shapes]
    return "Likely wrong labels", text, ["Shape", "Label", "Predicted", "Log-odds against"], rows


_DESCRIPTIONS: dict[str, Callable[[Any], _Description]] = {
    "removal": _describe_removal,
    "shortcuts": _describe_shortcuts,
    "robustness": _describe_robustness,
    "influence": _describe_influence,
    "labels": _describe_labels,
}
