"""`python -m benchmarks.class_figure CSV`: the AUCs of each class, beside the smoothing paper's."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from saliency_reports.figures.canvas import save_figure

PAPER = Path(__file__).with_name("paper_classes.csv")
"""Tables 4 and 5 of Ziwen et al., arXiv 1911.10415, rounded: class means for I-GOS."""
AUCS = {"deletion": "Deletion ↓", "insertion": "Insertion ↑"}
ROW_FRACTION = 0.5  # of a class's row, over which its methods are set apart


def draw_class_figure(path: Path) -> None:
    """Draw the table that `class_table` wrote, next to it."""
    ours, paper = pd.read_csv(path, dtype={"class": str}), pd.read_csv(PAPER, index_col="class")
    networks, methods = ours["network"].unique(), ours["method"].unique()
    classes = ours.groupby("class")["mean"].mean().sort_values().index
    rows = np.arange(len(classes))
    figure = Figure(
        figsize=(1 + 4 * len(networks), 1.2 + 0.15 * len(classes)), layout="constrained"
    )
    panels = figure.subplots(1, len(AUCS) * len(networks), sharex=True, sharey=True)
    for panel, ((network, auc), table) in zip(
        panels, ours.groupby(["network", "auc"]), strict=True
    ):
        published = paper.loc[paper["network"] == network, auc].reindex(classes)
        panel.barh(rows, published, 0.8, color="0.85", label="I-GOS in the paper")
        for position, method in enumerate(methods):
            method_rows = table[table["method"] == method].set_index("class").reindex(classes)
            shift = ROW_FRACTION * ((position + 0.5) / len(methods) - 0.5)
            errors = (
                method_rows["mean"] - method_rows["low"],
                method_rows["high"] - method_rows["mean"],
            )
            panel.errorbar(
                method_rows["mean"], rows + shift, xerr=errors, fmt=".", lw=0.7, label=method
            )
        panel.set(title=f"{network}\n{AUCS[auc]}", xlim=(0, 1), xticks=(0, 0.5, 1))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(rows, classes, size=8)
    panels[0].set_ylim(-1, len(rows))
    counts = " to ".join(map(str, sorted({ours["shapes"].min(), ours["shapes"].max()})))
    figure.legend(
        *panels[0].get_legend_handles_labels(),
        title=f"AUC under smoothing. Our shapes a class: {counts}",
        loc="outside lower center",
        ncols=1 + len(methods),
        frameon=False,
    )
    save_figure(figure, path.with_suffix(""))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.class_figure", description=__doc__)
    parser.add_argument("csv", type=Path)
    draw_class_figure(parser.parse_args().csv)
