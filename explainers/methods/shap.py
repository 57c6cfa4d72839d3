"""Shapley values over regions, for models that give no gradients."""

from dataclasses import dataclass

import torch
from torch import Tensor

from explainers.explainer import Explainer
from explainers.methods.common.anchors import Interpolation, select_anchors
from explainers.methods.common.validation import require_at_least
from explainers.metrics.protocols import blur_masks, find_blur_neighbours
from explainers.task import Task
from point_geometry.search.neighbours import find_knn


@dataclass(frozen=True)
class Shap(Explainer):
    """Each region's mean gain in score when it is restored to a smoothed shape.

    Args:
        regions: Patches, around farthest-point centres, that are smoothed or not as a whole.
        permutations: Sampled region orders. Each costs one evaluation per region.
    """

    regions: int = 32
    permutations: int = 8

    def __post_init__(self) -> None:
        require_at_least(self, regions=2, permutations=1)

    def attribute(self, task: Task) -> Tensor:
        centres = select_anchors(task.points, self.regions)
        region_count = centres.shape[1]
        regions = find_knn(task.points, centres, 1).squeeze(2)
        neighbours = find_blur_neighbours(task.points)
        steps = torch.arange(region_count, device=regions.device).unsqueeze(1)
        baseline = task.masked_score(torch.ones_like(task.points[:, None, :, 0]))
        ranks = task.draw(torch.rand, (self.permutations + 1) // 2, region_count).argsort(2)
        # Each permutation is followed by its reverse, which lowers the variance.
        ranks = torch.stack([ranks, region_count - 1 - ranks], 2).flatten(1, 2)
        gains = []
        for rank in ranks.unbind(1)[: self.permutations]:
            is_smoothed = rank.gather(1, regions).unsqueeze(1) > steps
            scores = task.masked_score(blur_masks(is_smoothed.float(), neighbours))
            gains.append(scores.diff(prepend=baseline).gather(1, rank))
        return Interpolation(centres, task.points, k=3)(torch.stack(gains).mean(0))
