"""Localisation of a part that is known to decide the class."""

import numpy as np
from scipy.stats import rankdata

from explainers.api import Model, Shapes, as_classifier
from explainers.checks.result import CheckResult, compute_maps
from explainers.inputs.loading import Classes, prepare_samples
from explainers.registry import Methods
from pointlens.utils.errors import require

MIN_AUROC = 0.7


def check_localisation(
    model: Model,
    points: Shapes,
    deciding: np.ndarray,
    method: Methods = "rank",
    target: Classes = None,
    seed: int = 0,
) -> list[CheckResult]:
    """Measure how well each map separates a known part from the other points.

    Args:
        model: The model to explain.
        points: The shapes, in any form that `explain()` accepts.
        deciding: `(B, N)` booleans, true on the part that decides the class.
        method: The method or methods to check.
        target: The class to explain. By default, the prediction.
        seed: The random seed.

    Returns:
        For each method, the AUROC on each shape.
    """
    classifier = as_classifier(model)
    samples = prepare_samples(classifier, points, target)
    parts = np.atleast_2d(np.asarray(deciding, dtype=bool))
    require(
        len(parts) == len(samples) and parts.any(1).all() and not parts.all(1).any(),
        f"`deciding` must mark some but not all points of each of the {len(samples)} shapes.",
    )
    results = []
    for name, maps in compute_maps(classifier, samples, method, seed)[0].items():
        values = {
            s.name: compute_auroc(s.source.to_vertices(saliency) if s.source else saliency, part)
            for s, saliency, part in zip(samples, maps, parts, strict=True)
        }
        results.append(CheckResult("localisation", name, "AUROC", values, MIN_AUROC))
    return results


def compute_auroc(saliency: np.ndarray, part: np.ndarray) -> float:
    require(
        len(saliency) == len(part), f"`deciding` has {len(part)} values for {len(saliency)} points."
    )
    inside = int(part.sum())
    return float((rankdata(saliency)[part].mean() - (inside + 1) / 2) / (len(part) - inside))
