"""Scalar metrics that track each class's important points during training."""

from collections import defaultdict

import numpy as np

from explainers.analysis.aggregation import list_candidate_heatmaps
from explainers.analysis.comparison import compare_classes
from explainers.analysis.descriptors import compute_descriptors
from explainers.analysis.regions import select_most_important
from saliency_reports.findings.comparison import iter_pairs
from saliency_reports.names import make_dotless_stem
from saliency_reports.storage.directory import ResultFolder


def compute_reliance_metrics(
    results: ResultFolder, previous: ResultFolder | None, prefix: str
) -> dict[str, float]:
    """Return the `height` and `reach` of each class's important points, and how far they `moved`.

    `height` and `reach` are left out where the up axis is unknown.
    """
    positions = defaultdict(list)
    for shape in (record.load(geometry=False) for record in results.records()):
        index = shape.target if shape.label is None else shape.label
        heatmaps = list_candidate_heatmaps(shape, (index, None))
        if shape.kind == "class" and shape.subject.up and heatmaps:
            descriptors = compute_descriptors(shape, select_most_important(heatmaps[0]))
            positions[results.class_names[index]].append(descriptors.values[:, :2])
    metrics = {
        (name, measure): float(value)
        for name, rows in positions.items()
        for measure, value in zip(("height", "reach"), np.concatenate(rows).mean(0), strict=True)
    }
    for row in (
        compare_classes(iter_pairs(results, previous), results.class_names) if previous else ()
    ):
        metrics[row["class"], "moved"] = 1 - row["agreement"]
    return {
        f"{prefix}_reliance/{make_dotless_stem(c)}_{m}": value for (c, m), value in metrics.items()
    }
