"""The checks' results as a table, a JSON file and box plots."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from matplotlib.figure import Figure
from rich import box
from rich.table import Table
from rich.text import Text

from explainers.checks.gaze import GazeResult
from explainers.checks.result import CheckResult
from pointlens.utils.directories import create_unique_directory
from saliency_reports.figures.canvas import save_figure
from saliency_reports.figures.colours import MUTED_TEXT_COLOUR
from saliency_reports.figures.gaze import save_gaze_figure
from saliency_reports.names import sanitize_text
from saliency_reports.storage.formats import FORMAT_VERSION, write_json


def build_checks_table(results: Sequence[CheckResult]) -> Table:
    table = Table(
        "Check", "Method", "Measure", "Mean", "Threshold", "", box=box.SIMPLE_HEAD, pad_edge=False
    )
    for result in results:
        table.add_row(
            result.check,
            Text(sanitize_text(result.method)),
            result.measure,
            f"{result.mean:6.3f}",
            f"{'≥' if result.higher_passes else '≤'} {result.threshold}",
            "passed" if result.passed else "FAILED",
        )
    return table


def save_checks(results: Sequence[CheckResult], parent: Path | str) -> Path:
    """Write `checks.json`, box plots and any gaze maps to a new directory in `parent`."""
    directory = create_unique_directory(Path(parent), "checks")
    keys = [*(field.name for field in fields(CheckResult)), "mean", "passed"]
    rows = [{key: getattr(result, key) for key in keys} for result in results]
    write_json(directory / "checks.json", {"format_version": FORMAT_VERSION, "checks": rows})
    for check in dict.fromkeys(result.check for result in results):
        _save_box_plot(
            [r for r in results if r.check == check], directory / check.replace(" ", "_")
        )
    if gaze := [r for r in results if isinstance(r, GazeResult) and r.check == "gaze"]:
        save_gaze_figure(gaze, directory / "gaze_maps")
    return directory


def _save_box_plot(results: Sequence[CheckResult], stem: Path) -> None:
    figure = Figure(figsize=(6, 1.2 + 0.4 * len(results)), layout="constrained")
    axes = figure.subplots()
    values = [list(result.values.values()) for result in results]
    axes.boxplot(values, orientation="horizontal", widths=0.5, showfliers=False)
    for row, points in enumerate(values, 1):
        axes.plot(points, [row] * len(points), ".", color="C0", alpha=0.6)
    axes.axvline(results[0].threshold, color=MUTED_TEXT_COLOUR, linestyle=":", linewidth=1)
    axes.set_yticklabels([sanitize_text(result.method, 30) for result in results], parse_math=False)
    axes.invert_yaxis()
    axes.set(
        title=results[0].check.capitalize(), xlabel=f"{results[0].measure} (dotted: threshold)"
    )
    axes.spines[["top", "right"]].set_visible(False)
    save_figure(figure, stem)
