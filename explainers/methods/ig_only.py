"""Integrated gradients along the mask, with no optimisation."""

from dataclasses import dataclass

import torch
from torch import Tensor

from explainers.explainer import Explainer
from explainers.methods.common.anchors import build_anchor_interpolation
from explainers.methods.common.validation import require_at_least
from explainers.task import Task


@dataclass(frozen=True)
class IGOnly(Explainer):
    """Each point's contribution to the score drop along the path to the fully smoothed shape.

    Args:
        steps: Midpoints of the path from mask 0 to mask 1.
        anchors: Mask values, interpolated to the points. None gives each point its own.
    """

    steps: int = 20
    anchors: int | None = 256

    def __post_init__(self) -> None:
        require_at_least(self, steps=1)
        if self.anchors is not None:
            require_at_least(self, anchors=2)

    def attribute(self, task: Task) -> Tensor:
        offset = torch.zeros_like(task.points[..., 0], requires_grad=True)
        alphas = (torch.arange(self.steps, device=offset.device) + 0.5) / self.steps
        point_offset = offset
        if self.anchors is not None:
            interpolation = build_anchor_interpolation(task.points, self.anchors)
            offset = interpolation.create_zeros().requires_grad_()
            point_offset = interpolation(offset)
        scores = task.masked_score(alphas.unsqueeze(1) + point_offset.unsqueeze(1))
        drops = -torch.autograd.grad(scores.mean(1).sum(), offset)[0]
        return drops if self.anchors is None else interpolation(drops)
