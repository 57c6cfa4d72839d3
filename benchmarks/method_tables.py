"""Tables and figures of deletion and insertion scores."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.class_figure import draw_class_figure
from benchmarks.comparison import Comparison
from benchmarks.measure import print_table
from explainers.constants import PROTOCOLS
from explainers.metrics.statistics import Estimate, MethodScores
from saliency_reports.figures.canvas import save_figure

Scores = dict[str, Comparison]
"""By network."""
GAP_COLUMNS = (
    "Network",
    "Shapes",
    "Method",
    "Deletion ↓",
    "Insertion ↑",
    "Smoothing gap ↑",
    "Behind the first",
    "Dropping gap ↑",
    "Evaluations",
)


def write_gap_table(scores: Scores, stem: Path) -> None:
    rows = []
    for network, comparison in scores.items():
        for name, method in comparison.methods.items():
            smoothing, dropping = method["protocols"]["smoothing"], method["protocols"]["dropping"]
            aucs = (f"{smoothing[key]['mean']:.3f}" for key in ("deletion_auc", "insertion_auc"))
            gaps = format_estimate(smoothing["gap"]), format_estimate(dropping["gap"])
            lead = format_estimate(comparison.leads[name]) if name in comparison.leads else ""
            cells = *aucs, gaps[0], lead, gaps[1], f"{method['evaluations']:.0f}"
            rows.append([network, smoothing["shapes"], f"`{name}`", *cells])
    print_table(GAP_COLUMNS, rows, stem.with_suffix(".md"))
    _draw_gap_figure({network: comparison.methods for network, comparison in scores.items()}, stem)


def _draw_gap_figure(scores: dict[str, dict[str, MethodScores]], stem: Path) -> None:
    height = 1.2 + 0.3 * max(map(len, scores.values()))
    figure = Figure(figsize=(1.5 + 3 * len(scores), height), layout="constrained")
    panels = figure.subplots(1, len(scores), sharex=True, sharey=True, squeeze=False)[0]
    for panel, (network, methods) in zip(panels, scores.items(), strict=True):
        for shift, protocol in zip((-0.2, 0.2), PROTOCOLS, strict=True):
            estimates = [method["protocols"][protocol]["gap"] for method in methods.values()]
            means = [gap["mean"] for gap in estimates]
            errors = [
                [abs((gap[end] or gap["mean"]) - gap["mean"]) for gap in estimates]
                for end in ("low", "high")
            ]
            panel.barh(
                np.arange(len(means)) + shift,
                means,
                0.4,
                xerr=errors,
                label=protocol,
                error_kw={"lw": 0.7},
            )
        panel.set(
            title=network, xlabel="Gap", yticks=range(len(methods)), yticklabels=list(methods)
        )
    panels[0].invert_yaxis()
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    save_figure(figure, stem)


def write_class_table(scores: Scores, stem: Path) -> None:
    """Deletion and insertion AUC under smoothing for each class, as CSV and as a figure."""
    rows = [
        {"network": name, **row}
        for name, comparison in scores.items()
        for row in comparison.by_class
    ]
    table = pd.DataFrame(rows).astype({"low": float, "high": float})
    table.to_csv(stem.with_suffix(".csv"), index=False, float_format="%.3f")
    draw_class_figure(stem.with_suffix(".csv"))


def format_estimate(gap: Estimate) -> str:
    interval = "" if gap["low"] is None else f" ({gap['low']:.2f} to {gap['high']:.2f})"
    return f"{gap['mean']:.3f}{interval}"
