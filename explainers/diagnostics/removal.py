"""The score without a chosen region and with only that region, beside random patches."""

from __future__ import annotations  # signatures stay readable without importing pandas

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from explainers.adapters.classifier import Classifier
from explainers.analysis.random_patches import sample_random_patches
from explainers.analysis.removal import compute_rank_sum_p_value
from explainers.api import Model, Shapes, as_classifier
from explainers.inputs.loading import Targets, prepare_samples
from explainers.inputs.sample import Sample
from explainers.scenes.targets import SceneTarget
from explainers.scenes.task import SceneTask
from explainers.targets import PREDICTED, PREDICTION, Region
from explainers.task import Task
from point_geometry.boxes import Box, compute_box_distances
from point_geometry.cloud import PART
from point_geometry.frames import Axis
from pointlens.utils.errors import require

if TYPE_CHECKING:
    import pandas as pd

_SCORES = ("score", "without", "random_without", "only", "random_only", "p_value")


def evaluate_removal(
    model: Model,
    points: Shapes,
    mask: Any,
    target: Targets = None,
    *,
    patch_count: int = 39,
    up: Axis | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Test whether the model relies on some points, by removing them and by keeping only them.

    Args:
        model: As in `explain`.
        points: As in `explain`.
        mask: `(N,)` booleans over the input's points; a ball, as `Region(centre=..., radius=...)`,
            or a `Box`, in the input's coordinates; or a part label. For one mask per input, a list
            of these or `(B, N)` booleans.
        target: As in `explain`. By default, the predicted class.
        patch_count: How many random patches with as many points serve as the control.
        up: As in `explain`.
        seed: Seeds the sampling and the patches.

    Returns:
        A row per input or detected object: `name`, `point_count`, `score`, the scores `without` the
        points and with `only` them, their means over the random patches (`random_without` and
        `random_only`), and the `p_value` of the score drop among the patches' drops. Scores are NaN
        where the mask holds none or all of the points that the model receives.

    Example:
        >>> evaluate_removal(model, "mug.ply", Region(centre=(0.4, 0, 0), radius=0.2), "mug")
    """
    import pandas as pd

    require(patch_count >= 1, f"patch_count is {patch_count}; expected at least 1.")
    mask = mask.numpy(force=True) if isinstance(mask, torch.Tensor) else mask
    is_list = isinstance(mask, list | tuple) and not all(
        isinstance(m, bool | np.bool) for m in mask
    )
    is_list = is_list or (isinstance(mask, np.ndarray) and mask.ndim == 2)
    uses_parts = any(isinstance(m, int | np.integer) for m in (mask if is_list else [mask]))
    classifier = as_classifier(model)
    samples = prepare_samples(classifier, points, target, None, up, seed, uses_parts)
    masks = mask if is_list else [mask] * len(samples)
    require(len(masks) == len(samples), f"Got {len(masks)} masks for {len(samples)} samples.")
    with classifier.session(seed):
        rows = [
            _score_region(classifier, part, region, patch_count, seed)
            for sample, region in zip(samples, masks, strict=True)
            for part in _split_objects(classifier, sample, region, seed)
        ]
    require(rows, "The model finds no object in this input.")
    table = pd.DataFrame(rows, columns=["name", "point_count", *_SCORES])
    require(
        table["score"].notna().any(),
        f"The mask selects {rows[0]['point_count']} of the {len(samples[0].cloud.index)} points "
        "that the model receives; expected some but not all. Balls and boxes are in the input's "
        "coordinates.",
    )
    return table


def create_task(classifier: Classifier, sample: Sample, seed: int) -> Task:
    """Return the task for `sample`, with `PREDICTED` replaced by the most probable class."""
    target = sample.target or PREDICTION
    task = Task.from_samples(classifier, [sample], [target], str(seed))
    if target.index != PREDICTED:
        return task
    scores = classifier.predict(task.batch, target)[0].cpu().numpy()
    index = np.where(np.arange(len(scores)) != target.versus, scores, -np.inf).argmax()
    return task.select({0: target.with_index(int(index))})


def _select_points(sample: Sample, region: Any) -> np.ndarray:
    """Return the `(N,)` mask of the model's points that lie in `region`."""
    from scipy.spatial import KDTree

    source = sample.source
    positions = sample.cloud.positions if source is None else source.source_points
    positions = positions[: len(sample.cloud.index)]  # without `sample.region`, which is fixed
    if isinstance(region, Box):
        return compute_box_distances(positions, region.to_array()) == 0
    if isinstance(region, Region) and region.mask is None:
        require(region.centre is not None and region.radius, "A ball needs a centre and a radius.")
        return np.linalg.norm(positions - region.centre, axis=1) <= region.radius
    if isinstance(region, int | np.integer):
        require(PART in sample.cloud.channels, f"{sample.name} has no part labels.")
        return sample.cloud.channels[PART][:, 0] == region
    mask = np.asarray(region.mask if isinstance(region, Region) else region)
    count = len(positions if source is None else source.shape.vertices)
    require(
        mask.dtype == bool and mask.shape == (count,),
        f"The mask of {sample.name} must be {count} booleans, not {mask.shape} of {mask.dtype}.",
    )
    if source is None:
        return mask
    valid = source.shape.valid
    return mask[valid][KDTree(source.shape.vertices[valid]).query(positions)[1]]


def _split_objects(classifier: Classifier, sample: Sample, region: Any, seed: int) -> list[Sample]:
    """Return a sample per object of a scan, so that the random patches lie near the object."""
    if not isinstance(sample.target, SceneTarget):
        return [sample]
    target = sample.target.locate(classifier, sample.cloud, seed)
    if not target.instances:
        return []
    scene = SceneTask(classifier, sample, target, seed)
    selected = np.flatnonzero(_select_points(sample, region))
    return [scene.create_sample(index, selected) for index in range(len(target.instances))]


def _score_region(
    classifier: Classifier, sample: Sample, region: Any, patch_count: int, seed: int
) -> dict[str, Any]:
    mask = torch.tensor(_select_points(sample, region), device=classifier.device)
    row = {"name": sample.name, "point_count": int(mask.sum())}
    if mask.all() or not mask.any():
        return row
    task = create_task(classifier, sample, seed)
    regions = torch.cat([mask[None], sample_random_patches(task, mask.sum()[None], patch_count)[0]])
    scores = task.score_subsets(torch.cat([~regions, regions])[None])
    without, only = scores.cpu().numpy().reshape(2, -1)
    values = task.score_endpoint(False), without[0], without[1:].mean(), only[0], only[1:].mean()
    p_value = compute_rank_sum_p_value(-without[:1], -without[None, 1:])
    return row | dict(zip(_SCORES, map(float, (*values, p_value)), strict=True))
