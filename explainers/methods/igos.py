"""I-GOS: integrated-gradients optimised saliency (Ziwen et al. 2019)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from explainers.methods.common.mask_objective import MaskExplainer, MaskObjective
from explainers.methods.common.validation import require_at_least
from explainers.task import Task

MAX_STEP, STEP_FACTOR, MIN_STEP = 200.0, 0.2, 1e-5
ARMIJO = 1e-4
MIN_MASK = 1e-5  # only rounding errors let the line search accept a smaller mask


@dataclass(frozen=True)
class IGOS(MaskExplainer):
    """Projected descent along integrated gradients, with a backtracking line search.

    Args:
        iterations: Descent steps.
        steps: Points on the path of each integrated gradient.
    """

    iterations: int = 30
    steps: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, iterations=1, steps=1)

    def attribute(self, task: Task) -> Tensor:
        objective = MaskObjective(self, task)
        mask = objective.interpolation.create_zeros()
        loss, total = objective.compute_loss(mask), torch.zeros_like(mask)
        for _ in range(self.iterations):
            _search_line(objective, mask, loss, objective.compute_gradient(mask, self.steps))
            total += mask
        # The final mask is nearly binary. The mean over iterations breaks its ties.
        mean = total / self.iterations
        return objective.interpolation(mean * (mean.amax(1, keepdim=True) >= MIN_MASK))


def _search_line(objective: MaskObjective, mask: Tensor, loss: Tensor, gradient: Tensor) -> None:
    """Update each shape's mask and loss in place, with Armijo backtracking."""
    active = torch.arange(len(mask), device=mask.device)
    step = MAX_STEP
    while step >= MIN_STEP and len(active):
        trial = (mask - step * gradient).clamp(0, 1)
        expected_decrease = (gradient * (mask - trial)).sum(1)[active]
        values = objective.compute_loss(trial, active)
        accepted = values <= loss[active] - ARMIJO * expected_decrease
        done = active[accepted]
        mask[done], loss[done] = trial[done], values[accepted]
        active = active[~accepted]
        step *= STEP_FACTOR
