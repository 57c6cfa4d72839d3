"""A control that ignores the model. Large patches are harder to beat than small ones."""

from dataclasses import dataclass

import torch
from torch import Tensor

from explainers.explainer import Explainer
from explainers.methods.common.anchors import build_anchor_interpolation
from explainers.methods.common.validation import require_at_least
from explainers.task import Task


@dataclass(frozen=True)
class Random(Explainer):
    """A coarse random field.

    Args:
        anchors: Random values, interpolated to the points. Fewer give larger patches.
    """

    role = "control"
    anchors: int = 8

    def __post_init__(self) -> None:
        require_at_least(self, anchors=2)

    def attribute(self, task: Task) -> Tensor:
        interpolation = build_anchor_interpolation(task.points, self.anchors)
        return interpolation(task.draw(torch.randn, interpolation.count))
