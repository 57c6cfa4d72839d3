"""The default method: a linear surrogate model of the score on random subsets."""

from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from explainers.adapters.layers import has_point_layer
from explainers.explainer import Attribution, Explainer
from explainers.methods.common.search import SubsetSearch
from explainers.methods.common.validation import require_at_least
from explainers.methods.gradcam import GradCAM
from explainers.metrics.protocols import blur_values
from explainers.scenes.search import search_scene
from explainers.scenes.task import SceneTask
from explainers.task import Task
from pointlens.utils.errors import PointLensError

ITERATION_PASSES, MIN_ITERATIONS, MAX_ITERATIONS = 80, 5, 20
MIN_DEFAULT_BUDGET, MAX_DEFAULT_BUDGET, TARGET_RELIABILITY = 400, 960, 0.89
PRIOR_NEIGHBOURS, PRIOR_COST = 24, 2


@dataclass(frozen=True)
class Rank(Explainer):
    """Finds the parts whose removal lowers the score most, and whose presence keeps it.

    Each pair of subsets keeps opposite sides of a random field. Regression on their scores gives
    a map, and later pairs refine it by favouring its most or its least important points.

    Args:
        budget: Forward passes a shape, never exceeded. A gradient counts as two. By default, a
            shape gets 400, and up to 960 while its reliability is below 0.89. A scan gets 200.
        gradcam: Add Grad-CAM as a weak prior, if the model has a per-point layer.
        rough: Let the built-in networks search with approximations of their wide layers.
    """

    budget: int | None = None
    gradcam: bool = True
    rough: bool = True

    def __post_init__(self) -> None:
        if self.budget is not None:
            require_at_least(self, budget=20)

    def attribute(self, task: Task) -> Attribution:
        prior, prior_cost = self._compute_prior(task)
        budget = self.budget or MIN_DEFAULT_BUDGET
        search = SubsetSearch(task, prior, budget, self.rough)
        pair_count = (budget - prior_cost) // 2
        iterations = min(max(budget // ITERATION_PASSES, MIN_ITERATIONS), MAX_ITERATIONS)
        for iteration in range(iterations):
            search.run_iteration((pair_count + iteration) // iterations)
        saliency, scale, reliability = results = search.summarize()
        extra_iterations = 0 if self.budget else (MAX_DEFAULT_BUDGET - budget) // ITERATION_PASSES
        for _ in range(extra_iterations):
            (rows,) = torch.where((reliability < TARGET_RELIABILITY) & ~search.is_constant)
            if not len(rows):
                break
            search.run_iteration(ITERATION_PASSES // 2, rows)
            for result, update in zip(results, search.summarize(), strict=True):
                result[rows] = update[rows]
        return Attribution(search.interpolate(saliency), scale, reliability)

    def attribute_scene(self, scene: SceneTask) -> list[Tensor | Attribution]:
        return search_scene(scene, self.budget)

    def _compute_prior(self, task: Task) -> tuple[Tensor, int]:
        """Return the `(B, N)` prior and its cost in forward passes."""
        prior = torch.zeros_like(task.points[..., 0])
        # Grad-CAM marks what two classes share, so it would bias a signed map.
        if not (self.gradcam and task.targets[0].versus is None and has_point_layer(task)):
            return prior, 0
        with suppress(PointLensError):  # that layer may feed another head than the target's
            values = GradCAM().attribute(task).nan_to_num(0, 0, 0).unsqueeze(2)
            prior = blur_values(task.points, values, PRIOR_NEIGHBOURS).squeeze(2)
        return prior, PRIOR_COST
