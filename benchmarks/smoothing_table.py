"""The smoothing paper's Table 1: roundness and gradualness at each level."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

from benchmarks.measure import print_table
from datamodules import ShapeSet
from explainers.metrics.statistics import estimate_mean
from pointlens.utils.atomic import write_atomically
from pointlens.utils.threads import limit_torch_threads, parallel_map
from saliency_reports.figures.canvas import save_figure
from smoothing import FLOWS, build_pyramid, distribution_similarity, min_max_ratio

METRICS = ("Min-max ratio", "Distribution similarity")


def write_smoothing_table(samples: dict[str, ShapeSet], output_directory: Path) -> None:
    """`samples` gives each flow's shapes. Each shape's figures are kept, so a rerun continues."""
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels, rows = figure.subplots(1, 2), []
    for flow, shapes in samples.items():
        values = _measure_flow(flow, shapes, output_directory / flow)
        for metric, panel, levels in zip(METRICS, panels, values.transpose(1, 0, 2), strict=True):
            last = estimate_mean(levels[:, -1], np.zeros(len(levels)))
            interval = f"{last['low']:.3f}–{last['high']:.3f}" if last["low"] is not None else ""
            rows.append(
                [flow, len(shapes), metric, *(f"{v:.2f}" for v in levels.mean(0)), interval]
            )
            panel.plot(range(1, 11), levels.mean(0), ".-", label=flow)
            panel.set(title=metric, xlabel="Level", xticks=range(1, 11))
    panels[0].legend(frameon=False)
    save_figure(figure, output_directory / "table")
    header = ["Flow", "Shapes", "Metric", *map(str, range(1, 11)), "95% at 10"]
    print_table(header, rows, output_directory / "table.md")


def _measure_flow(flow: str, shapes: ShapeSet, directory: Path) -> np.ndarray:
    def measure_shape(row: int) -> list[list[float]]:
        path = directory / f"{shapes.names[row]}.json"
        if not path.exists():
            levels = build_pyramid(shapes.points[row], FLOWS[flow])[0].numpy()
            ratios = [min_max_ratio(level) for level in levels[1:]]
            similarities = [distribution_similarity(*pair) for pair in pairwise(levels)]
            with write_atomically(path) as file:
                file.write(json.dumps([ratios, similarities]).encode())
        progress.update()
        return json.loads(path.read_bytes())

    with tqdm(total=len(shapes), desc=flow, unit="shape") as progress, limit_torch_threads():
        return np.array(parallel_map(measure_shape, range(len(shapes))))
