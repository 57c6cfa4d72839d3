"""`python -m benchmarks.gaze_table CHECKS_JSON`: the gaze comparison, ModelNet's classes apart."""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.measure import print_table
from benchmarks.method_tables import format_estimate
from explainers.metrics.statistics import estimate_mean
from saliency_reports.figures.canvas import save_figure

MODELNET_MESHES = ("chair", "flowerpot", "vase", "james", "michael3", "michael8")
"""The last three are people."""
MEASURES = {"gaze": "The paper's measure", "visible gaze": "Among visible vertices"}
CONTROL = "random"


def print_gaze_table(path: Path) -> None:
    """From the `checks.json` of `--gaze_visibility`, with `random` among its methods."""
    checks = json.loads(path.read_text("utf-8"))["checks"]
    views = pd.DataFrame(
        {"check": row["check"], "method": row["method"], "mesh": view.rpartition("_")[0], "r": r}
        for row in checks
        for view, r in row["values"].items()
    )
    known = views["mesh"].isin(MODELNET_MESHES)
    groups = {"ModelNet classes": views[known], "Other meshes": views[~known], "All": views}
    methods = views["method"].unique()
    for check, title in MEASURES.items():
        means = [
            group[group["check"] == check].pivot_table("r", "mesh", "method")
            for group in groups.values()
        ]
        means.append(means[-1].sub(means[-1][CONTROL], axis=0))
        rows = [[f"`{name}`", *(_format_mean(table[name]) for table in means)] for name in methods]
        print_table([title, *groups, f"All, less `{CONTROL}`"], rows)

    figure = Figure(figsize=(8, 1 + 0.5 * len(methods)), layout="constrained")
    panels = figure.subplots(2, len(MEASURES), sharex=True, sharey=True)
    for row, (name, group) in zip(panels, groups.items(), strict=False):
        for panel, (check, title) in zip(row, MEASURES.items(), strict=True):
            values = group[group["check"] == check].pivot(columns="method", values="r")
            boxes = [values[method].dropna() for method in methods]
            panel.boxplot(boxes, orientation="horizontal", widths=0.6, sym=".")
            panel.axvline(0, color="0.6", linewidth=0.7)
            panel.set_yticks(range(1, len(methods) + 1), methods)
            panel.set_title(f"{title}: {name} ({group['mesh'].nunique()})", size=9)
    panels[0, 0].invert_yaxis()
    figure.supxlabel("Pearson correlation with gaze, for each mesh and view", size=10)
    save_figure(figure, path.with_name("gaze_by_group"))


def _format_mean(by_mesh: pd.Series) -> str:
    """A mesh's views share its fixations, so the interval is over meshes."""
    return format_estimate(estimate_mean(by_mesh.to_numpy(), np.zeros(len(by_mesh))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.gaze_table", description=__doc__)
    parser.add_argument("checks", type=Path)
    print_gaze_table(parser.parse_args().checks)
