"""Point-cloud saliency maps (Zheng et al. 2019)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from explainers.explainer import Explainer
from explainers.task import Task


@dataclass(frozen=True)
class Zheng(Explainer):
    """The loss gradient in the direction of the median point.

    Args:
        power: The paper's alpha: the result is scaled by the radius to the power 1 + alpha.
    """

    power: float = 1.0

    def attribute(self, task: Task) -> Tensor:
        points = task.points.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(task.log_probability(points.unsqueeze(1)).sum(), points)
        # CUDA's median has no deterministic form.
        outward = task.points - task.points.sort(1).values[:, (points.shape[1] - 1) // 2, None]
        return (gradient * outward).sum(2) * outward.norm(dim=2) ** self.power
