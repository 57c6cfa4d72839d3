"""Regions of a segmented scene as a target, and the search for wrongly labelled segments."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from torch import Tensor

from explainers.adapters.classifier import Classifier
from explainers.adapters.outputs import Output
from explainers.scenes.targets import Instance, SceneTarget
from explainers.targets import PREDICTED, Region
from point_geometry import MIN_POINTS
from point_geometry.batch import PointBatch
from point_geometry.cloud import Cloud
from pointlens.utils.errors import require

MAX_WRONG_SEGMENTS = 8
MAX_DISTANCE_SAMPLES = 1024
"""Points of a region from which the distances to it are measured."""
_LINK_NEIGHBOURS = 8


@dataclass(frozen=True, eq=False)
class SegmentTarget(SceneTarget):
    """The mean probability of a class over each region, or over the largest wrong segments.

    Where a region's own points are removed, its unperturbed score is scaled by the relative change
    at those that remain. A plain mean would reward keeping the most confident points.
    """

    kind = "region"
    regions: Sequence[Region] = ()
    """With class indices, and masks over the model's input. No mask means all of that class."""
    truth: np.ndarray | None = None
    """`(N,)` class indices. Values that are no class are ignored."""
    members: Sequence[tuple[Tensor, Tensor]] = field(default=(), repr=False)
    """For each instance, the indices of its points and their unperturbed probabilities."""

    def compute_scores(self, output: Output, batch: PointBatch) -> Tensor:
        log_probabilities = output.get_log_probabilities("points")
        rows = batch.batch.new_full((len(batch), len(self.instances[0].distances)), -1)
        rows[batch.batch, batch.point_index] = torch.arange(len(batch.batch), device=rows.device)
        scores = []
        for instance, (indices, unperturbed) in zip(self.instances, self.members, strict=True):
            is_kept = rows[:, indices] >= 0
            total = (log_probabilities[rows[:, indices], instance.class_index].exp() * is_kept).sum(
                1
            )
            scores.append(instance.score * total / (unperturbed * is_kept).sum(1).clamp(min=1e-30))
        return torch.stack(scores, 1).clamp(max=1)

    def locate(self, classifier: Classifier, cloud: Cloud[np.ndarray], seed: int) -> Self:
        probabilities = predict_points(classifier, cloud, seed)
        names = classifier.get_score_names(self, probabilities.shape[1])
        predicted = probabilities.argmax(1).cpu().numpy()
        regions = self.regions
        if self.truth is not None and not regions:
            regions = find_wrong_segments(cloud.positions, predicted, self.truth, len(names))
        instances, members = [], []
        for region in regions:
            require(region.index < len(names), f"No class {region.index} in {len(names)} classes.")
            mask = predicted == region.index if region.mask is None else region.mask
            require(mask.any(), f"The model finds no {region.label!r} in this scene.")
            indices = torch.from_numpy(np.flatnonzero(mask)).to(probabilities.device)
            means = probabilities[indices].mean(0)
            index = int(means.argmax()) if region.index == PREDICTED else region.index
            instance = _create_instance(cloud.positions, mask, region, index, float(means[index]))
            if not self.regions and self.truth is not None:
                true_name = names[self.truth[mask][0]]
                instance = replace(instance, outcome="wrong_segment", true_class_name=true_name)
            instances.append(instance)
            members.append((indices, probabilities[indices, index]))
        return replace(self, instances=tuple(instances), members=members, class_names=names)


def predict_points(classifier: Classifier, cloud: Cloud[np.ndarray], seed: int) -> Tensor:
    """Return a segmenter's `(N, classes)` probabilities for one cloud."""
    with classifier.session(seed), torch.no_grad():
        batch = classifier.adapter.pad(PointBatch.pack([cloud], classifier.device))
        output = classifier.adapter(batch).get_log_probabilities("points")
    require(not output.isnan().any(), "The model returns NaN for this scene.")
    return output[: len(cloud.index)].exp()


def require_surroundings(mask: np.ndarray) -> None:
    """Raise unless enough points lie outside the region `mask` to explain it with."""
    require(
        (~mask).sum() >= MIN_POINTS,
        f"The region leaves {(~mask).sum()} points of surroundings to explain. For a map of its "
        "own points, pass `Region(interior=True)`.",
    )


def find_wrong_segments(
    points: np.ndarray, predicted: np.ndarray, truth: np.ndarray, class_count: int
) -> list[Region]:
    """Return the largest connected sets of points that share a true and a wrong predicted class."""
    (wrong,) = np.nonzero((predicted != truth) & (truth >= 0) & (truth < class_count))
    if len(wrong) < MIN_POINTS:
        return []
    confusion = truth * class_count + predicted
    neighbours = KDTree(points).query(points[wrong], _LINK_NEIGHBOURS + 1, workers=-1)[1]
    rows, columns = np.nonzero(confusion[neighbours] == confusion[wrong, None])
    edges = np.ones(len(rows), bool), (wrong[rows], neighbours[rows, columns])
    segments = connected_components(coo_array(edges, (len(points),) * 2), directed=False)[1]
    sizes = np.bincount(segments[wrong])
    largest = np.argsort(-sizes, kind="stable")[:MAX_WRONG_SEGMENTS]
    masks = [segments == segment for segment in largest if sizes[segment] >= MIN_POINTS]
    return [Region(mask, index=int(predicted[mask][0]), interior=True) for mask in masks]


def _create_instance(
    points: np.ndarray, mask: np.ndarray, region: Region, class_index: int, score: float
) -> Instance:
    if not region.interior:
        require_surroundings(mask)
    own = points[mask]
    samples = own[np.random.default_rng(0).permutation(len(own))[:MAX_DISTANCE_SAMPLES]]
    distances = KDTree(samples).query(points, workers=-1)[0].astype(np.float32).clip(1e-30)
    distances[mask] = 0
    size = 2 * float(np.sqrt(own.var(0, dtype=np.float64).sum()))
    return Instance("region", class_index, score, size, distances, is_fixed=not region.interior)
