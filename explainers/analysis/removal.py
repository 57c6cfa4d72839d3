"""The effect of removing a region from several shapes, tested against random patches."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from explainers.adapters.classifier import Classifier
from explainers.analysis.findings import Removal
from explainers.analysis.random_patches import sample_random_patches
from explainers.results import ExplainedShape, TargetKey
from explainers.targets import ClassTarget
from explainers.task import Task
from point_geometry.batch import PointBatch
from point_geometry.cloud import Cloud

Selection = tuple[ExplainedShape, np.ndarray]
"""A shape, and the indices of some of its points."""
CONTROL_COUNT = 9
MIN_EFFECT = 0.05
"""In probability, beyond both zero and the effect of the random patches."""


def measure_removal(
    classifier: Classifier,
    key: TargetKey,
    rng: np.random.Generator,
    selections: Sequence[Selection],
    alpha: float,
    sign: int = 1,
    control_count: int = CONTROL_COUNT,
) -> Removal:
    """Remove each selection, and `control_count` random patches of its size.

    Args:
        classifier: The model, inside its session.
        key: The class whose probability is measured, and the one it is contrasted with.
        rng: Seeds the random patches.
        selections: One region for each shape.
        alpha: The significance level.
        sign: 1 tests whether the removal lowers the probability, and -1 whether it raises it.
        control_count: The random patches for each shape.
    """
    target, versus = key
    before = np.array([shape.probabilities for shape, _ in selections])
    after = classifier.predict(remove_points(classifier, selections)).cpu().numpy()
    controls = _score_controls(classifier, selections, target, control_count, rng)
    drops, control_drops = before[:, target] - after[:, target], before[:, target, None] - controls
    effect = sign * drops.mean() - max(sign * control_drops.mean(), 0)
    p_value = compute_rank_sum_p_value(sign * drops, sign * control_drops)
    led, leads = (
        p[:, target] >= (p.max(1) if versus is None else p[:, versus]) for p in (before, after)
    )
    return Removal(
        shapes=len(selections),
        size=float(np.mean([len(indices) / len(shape.points) for shape, indices in selections])),
        lost=float(drops.mean()),
        ordinary_lost=float(control_drops.mean()),
        changed=int((led & ~leads).sum()),
        passed=bool(p_value <= alpha and effect > MIN_EFFECT),
    )


def remove_points(
    classifier: Classifier, selections: Sequence[Selection]
) -> list[Cloud[np.ndarray]]:
    """Return the remaining clouds. One that is too small for the model repeats its points."""
    first = PointBatch.pack([selections[0][0].subject.cloud], classifier.device)
    minimum, clouds = classifier.adapter.find_min_point_count(first), []
    for shape, indices in selections:
        count = len(shape.points)
        kept = np.delete(np.arange(count), indices)
        clouds.append(shape.subject.cloud[kept if len(kept) >= minimum else np.resize(kept, count)])
    return clouds


def compute_rank_sum_p_value(values: np.ndarray, controls: np.ndarray) -> float:
    """Return the exact one-sided p-value that `(n,)` values exceed their `(n, K)` controls.

    Under the null hypothesis, each value's rank among its controls is uniform. Ties and NaN count
    against the value.
    """
    count, rank_count = len(values), controls.shape[1] + 1
    rank_sum = (~(controls < values[:, None])).sum()
    distribution = np.polynomial.polynomial.polypow(np.full(rank_count, 1 / rank_count), count)
    return float(distribution[: rank_sum + 1].sum())


def _score_controls(
    classifier: Classifier,
    selections: Sequence[Selection],
    target: int,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return `(len(selections), count)` probabilities of `target` without a random patch."""
    batches = defaultdict(list)
    for row, (shape, _) in enumerate(selections):
        batches[len(shape.points)].append(row)
    scores = np.empty((len(selections), count))
    for rows in batches.values():
        samples, seed = [selections[row][0].subject for row in rows], str(rng.integers(2**32))
        task = Task.from_samples(classifier, samples, [ClassTarget(target)] * len(rows), seed)
        sizes = torch.tensor([len(selections[row][1]) for row in rows], device=classifier.device)
        scores[rows] = task.score_subsets(~sample_random_patches(task, sizes, count)).cpu().numpy()
    return scores
