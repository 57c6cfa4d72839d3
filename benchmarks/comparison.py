"""Scoring several methods on one sample, in resumable result directories."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from datamodules import PyramidCache, ShapeSet
from explainers import Classifier, Explainer
from explainers.inputs.sample import LazySample
from explainers.metrics.statistics import Estimate, MethodScores, estimate_mean, summarise
from explainers.results import Curves, ExplainedShape
from explainers.runner import Runner
from point_geometry import Cloud
from pointlens.utils.errors import require
from pointlens.utils.fingerprint import hash_library_code
from saliency_reports import ResultFolder
from saliency_reports.pipeline import explain_missing

FIRST_POOL = 400
"""The manual's sample was drawn from so many shapes, and every larger sample contains it."""


@dataclass(frozen=True)
class Comparison:
    """Several methods on one network and one sample."""

    methods: dict[str, MethodScores]
    leads: dict[str, Estimate]
    """The first method's smoothing gap less each other's, paired by shape."""
    by_class: list[dict[str, object]]
    """For each method, class and AUC under smoothing: the mean over shapes, and its interval."""


def select_correctly_classified(classifier: Classifier, shapes: ShapeSet, count: int) -> ShapeSet:
    """One of each class in turn, so that a larger sample begins with the smaller one.

    A misclassified shape would be left out of the table.
    """
    shapes = shapes.balanced(len(shapes))
    probabilities = classifier.predict(list(map(Cloud.from_arrays, shapes.points)))
    correct = np.flatnonzero(probabilities.argmax(1).cpu().numpy() == shapes.labels)
    pools = (
        shapes.subset(rows)
        for rows in (correct[correct < FIRST_POOL], correct[correct >= FIRST_POOL])
    )
    queue = ShapeSet.join([pool.balanced(len(pool)) for pool in pools])
    ranks = np.tril(queue.labels[:, None] == queue.labels).sum(1)
    return queue.subset(ranks.argsort(kind="stable")[:count])


def score_methods(
    classifier: Classifier,
    shapes: ShapeSet,
    class_names: tuple[str, ...],
    methods: dict[str, Explainer],
    directory: Path,
) -> Comparison:
    """Each method has its own directory, so tables share their runs."""
    weights = float(sum(weight.double().sum() for weight in classifier.model.parameters()))
    results = {
        name: ResultFolder(
            directory / name,
            class_names,
            {
                "weights": round(weights, 3),
                "method": method.settings(),
                "pointlens": hash_library_code(),
            },
        )
        for name, method in methods.items()
    }
    for name, method in methods.items():
        _explain_missing_shapes(
            results[name], Runner(classifier, {name: method}, pyramids=PyramidCache()), shapes
        )

    curves = defaultdict(list)

    def merge_heatmaps() -> Iterator[ExplainedShape]:
        for name in shapes.names:
            first, *others = (stored.load(name) for stored in results.values())
            first.heatmaps.extend(heatmap for other in others for heatmap in other.heatmaps)
            for heatmap in first.heatmaps:
                curves[heatmap.method].append(heatmap.curves["smoothing"])
            yield first

    scores = summarise(merge_heatmaps(), class_names)["methods"]
    leader, *others = methods
    gaps = {name: [shape.gap for shape in method_curves] for name, method_curves in curves.items()}
    leads = {n: estimate_mean(np.subtract(gaps[leader], gaps[n]), shapes.labels) for n in others}
    return Comparison(scores, leads, list(_summarize_by_class(curves, shapes.labels, class_names)))


def _summarize_by_class(
    curves: dict[str, list[Curves]], labels: np.ndarray, class_names: tuple[str, ...]
) -> Iterator[dict[str, object]]:
    for method, label, auc in product(curves, np.unique(labels), ("deletion", "insertion")):
        members = labels == label
        values = np.array([getattr(shape, f"{auc}_auc") for shape in curves[method]])[members]
        row = {"method": method, "class": class_names[label], "auc": auc, "shapes": len(values)}
        yield {**row, **estimate_mean(values, labels[members])}


def _explain_missing_shapes(results: ResultFolder, runner: Runner, shapes: ShapeSet) -> None:
    inputs = [
        LazySample(name, partial(shapes.get_sample, row, None, "y"), name)
        for row, name in enumerate(shapes.names)
    ]
    require(not explain_missing(inputs, runner, results), "Some shapes failed.")
