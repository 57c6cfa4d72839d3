"""Accuracy under scanner corruptions and under inserted shortcuts."""

from __future__ import annotations  # signatures stay readable without importing pandas

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched, cycle
from typing import TYPE_CHECKING

import numpy as np
import torch

from explainers.adapters.classifier import Classifier
from explainers.analysis.findings import Shortcut
from explainers.api import Model, Shapes, as_classifier
from explainers.diagnostics.influence import CHUNK_SIZE
from explainers.diagnostics.removal import create_task
from explainers.inputs.loading import Classes, prepare_samples
from explainers.inputs.sample import Sample
from explainers.results import Heatmap
from explainers.targets import ClassTarget, Versus
from point_geometry.batch import PointBatch
from point_geometry.cloud import Cloud
from point_geometry.corruptions import CORRUPTIONS, Points, occlude
from point_geometry.frames import Axis, match_frame
from point_geometry.patches import insert_patch
from pointlens.utils.errors import require

if TYPE_CHECKING:
    import pandas as pd

_OCCLUSION_COUNT, _OCCLUDED_FRACTION = 16, 0.25


def evaluate_robustness(
    model: Model,
    points: Shapes,
    labels: Classes = None,
    *,
    corruptions: Sequence[str] = tuple(CORRUPTIONS),
    by_class: bool = False,
    up: Axis | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Measure the accuracy under corruptions that scanners cause, at three severities each.

    Args:
        model: A classifier, as in `explain`.
        points: As in `explain`.
        labels: The true classes, unless a DataLoader supplies them.
        corruptions: Some of `view`, `occlusion`, `outliers`, `noise`, `density` and `tilt`.
        by_class: Give each class its own rows, with a `label` column.
        up: As in `explain`.
        seed: Seeds the corruptions. Two models with one card get the same clouds.

    Returns:
        The columns `corruption`, `severity`, `level` (the corruption's parameter) and `accuracy`.
        The corruption `none`, with severity 0, is the unchanged input.

    Example:
        >>> evaluate_robustness(model, test.points, test.labels).pivot_table(
        ...     "accuracy", "corruption", "severity"
        ... )
    """
    import pandas as pd

    require(
        set(corruptions) <= CORRUPTIONS.keys(),
        f"corruptions is {corruptions!r}; expected a list of {', '.join(CORRUPTIONS)}.",
    )
    classifier = as_classifier(model)
    samples = prepare_samples(classifier, points, None, labels, up, seed)
    truth = [sample.label for sample in samples]
    require(None not in truth, "Robustness needs the true class of every input. Pass `labels=...`.")

    def predict(name: str, level: float) -> np.ndarray:
        rng = np.random.default_rng([seed, *name.encode()])
        return np.concatenate(
            [
                predict_edited(classifier, chunk, [_corrupt(s, name, level, rng) for s in chunk])
                for chunk in batched(samples, CHUNK_SIZE, strict=False)
            ]
        )

    keys = ["corruption", "severity", "level"]
    conditions = [("none", 0, 0.0)]
    conditions += [
        (c, *level) for c in corruptions for level in enumerate(CORRUPTIONS[c].levels, 1)
    ]
    with classifier.session(seed):
        rows = [
            (name, severity, level, label, label == predicted)
            for name, severity, level in conditions
            for label, predicted in zip(truth, predict(name, level), strict=True)
        ]
    table = pd.DataFrame(rows, columns=[*keys, "label", "accuracy"])
    return table.groupby(keys + ["label"] * by_class, sort=False, as_index=False)["accuracy"].mean()


def predict_edited(
    classifier: Classifier, samples: Sequence[Sample], clouds: Sequence[Points]
) -> np.ndarray:
    """Return the predicted class of an edited cloud of each sample, in the sample's frame."""
    inputs = []
    for sample, cloud in zip(samples, clouds, strict=True):
        cloud = _reframe(sample, cloud)
        count, full_count = len(cloud.index), len(sample.cloud.index)
        if count < full_count:
            whole = PointBatch.pack([sample.cloud], classifier.device)
            if count < classifier.adapter.find_min_point_count(whole):
                cloud = cloud[np.arange(full_count) % count]
        inputs.append(cloud)
    return classifier.predict(inputs).argmax(1).cpu().numpy()


def insert_shortcut(samples: Sequence[Sample], shortcut: Shortcut, seed: int) -> list[Sample]:
    """Return `samples`, each with one of the shortcut's patches inserted."""
    rng = np.random.default_rng(seed)
    return [
        replace(s, cloud=_reframe(s, insert_patch(s.cloud, patch, rng, shortcut["attached"])))
        for s, patch in zip(samples, cycle(shortcut["patches"]))
    ]


def correlate_occlusions(
    classifier: Classifier, sample: Sample, heatmap: Heatmap, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the rank correlation of random occlusions' score drops with the saliency removed.

    The second value is the same for a control map, the distance from the centroid. Either is NaN
    if the scores or the map are constant.
    """
    import pandas as pd

    positions = sample.cloud.positions
    kept = np.zeros((_OCCLUSION_COUNT, len(positions)), bool)
    for mask in kept:
        mask[occlude(Cloud.from_arrays(positions), _OCCLUDED_FRACTION, rng, None).index] = True
    target = ClassTarget(heatmap.target) if heatmap.versus is None else Versus(*heatmap.target_key)
    task = create_task(classifier, replace(sample, target=target), 0)
    scores = task.score_subsets(torch.tensor(kept, device=classifier.device)[None])[0].cpu().numpy()
    control = np.linalg.norm(positions - positions.mean(axis=0), axis=1)
    table = pd.DataFrame(np.c_[scores, kept @ heatmap.saliency, kept @ control])
    _, for_map, for_control = table.corr("spearman")[0]
    return for_map, for_control


def _corrupt(sample: Sample, name: str, level: float, rng: np.random.Generator) -> Points:
    return CORRUPTIONS[name].apply(sample.cloud, level, rng, sample.up) if level else sample.cloud


def _reframe(sample: Sample, cloud: Points) -> Points:
    if cloud is sample.cloud:
        return cloud
    return replace(cloud, positions=match_frame(cloud.positions, sample.cloud.positions))
