"""Stability of a map under changes that preserve the shape."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from explainers.adapters.classifier import Classifier
from explainers.api import Model, Shapes, as_classifier
from explainers.checks.result import CheckResult, compute_maps, compute_spearman
from explainers.inputs.loading import prepare_samples
from explainers.inputs.preprocessing import preprocess_shape
from explainers.inputs.sample import Sample
from explainers.registry import Methods
from point_geometry.cloud import Cloud

MIN_CORRELATIONS = {"seed": 0.7, "point order": 0.7, "resampling": 0.5}
RESAMPLED_FRACTION = 0.125


def check_stability(
    model: Model, points: Shapes, method: Methods = "rank", seed: int = 0
) -> list[CheckResult]:
    """Compare each map with those under another seed, point order and sample of the shape.

    Args:
        model: The model to explain.
        points: The shapes, in any form that `explain()` accepts.
        method: The method or methods to check.
        seed: The random seed.

    Returns:
        For each change and method, the rank correlation of the two maps on each shape.
    """
    classifier = as_classifier(model)
    original, samples = compute_maps(classifier, prepare_samples(classifier, points), method, seed)
    rng = np.random.default_rng(seed)
    trials = {
        "seed": (samples, seed + 1),
        "point order": ([replace(s, cloud=_shuffle_points(s.cloud, rng)) for s in samples], seed),
        "resampling": ([_resample_points(classifier, s, rng) for s in samples], seed),
    }
    results = []
    for change, (changed, trial_seed) in trials.items():
        repeated, _ = compute_maps(classifier, changed, method, trial_seed)
        pairs = zip(samples, changed, strict=True)
        matches = [KDTree(new.cloud.positions).query(old.cloud.positions)[1] for old, new in pairs]
        for name, maps in original.items():
            values = {
                sample.name: compute_spearman(maps[i], repeated[name][i][matches[i]])
                for i, sample in enumerate(samples)
            }
            threshold = MIN_CORRELATIONS[change]
            results.append(CheckResult(change, name, "rank correlation", values, threshold))
    return results


def _resample_points(classifier: Classifier, sample: Sample, rng: np.random.Generator) -> Sample:
    """Resample the source shape. Without one, replace `RESAMPLED_FRACTION` of the points."""
    count, shape = len(sample.cloud.index), sample.source and sample.source.shape
    if shape and sample.region is None and (shape.faces is not None or shape.valid.sum() > count):
        resampled = preprocess_shape(classifier.card, sample.name, shape, int(rng.integers(2**31)))
        return replace(sample, cloud=resampled.cloud)
    replaced_count = int(RESAMPLED_FRACTION * count)
    kept = _shuffle_points(sample.cloud, rng)[replaced_count:]
    points = kept.positions
    # The midpoint of two neighbours approximates a new point on the surface.
    partners = KDTree(points).query(points[:replaced_count], k=[3])[1][:, 0]
    cloud = kept[np.arange(count) % len(points)]
    cloud.positions[len(points) :] = (points[:replaced_count] + points[partners]) / 2
    return replace(sample, cloud=cloud)


def _shuffle_points(cloud: Cloud[np.ndarray], rng: np.random.Generator) -> Cloud[np.ndarray]:
    return cloud[rng.permutation(len(cloud.index))]
