"""A control that beats `random`, because the upper part of many classes is distinctive."""

from dataclasses import dataclass

from torch import Tensor

from explainers.explainer import Explainer
from explainers.task import Task
from point_geometry.frames import AXES, DEFAULT_UP_AXIS


@dataclass(frozen=True)
class Height(Explainer):
    """Each point's height along the up axis, which is y where it is unknown."""

    role = "control"

    def attribute(self, task: Task) -> Tensor:
        axes = [AXES.index(up or DEFAULT_UP_AXIS) for up in task.up_axes]
        return task.points[range(len(axes)), :, axes]
