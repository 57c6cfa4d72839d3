"""A control that measures how much the smoothing protocol rewards outliers."""

from dataclasses import dataclass

from torch import Tensor

from explainers.explainer import Explainer
from explainers.task import Task
from point_geometry.search.neighbours import find_knn, gather_points


@dataclass(frozen=True)
class Displacement(Explainer):
    """The distance from each fully smoothed point to the original surface."""

    role = "control"

    def attribute(self, task: Task) -> Tensor:
        smoothed = task.pyramid()[:, -1]
        closest = gather_points(task.points, find_knn(smoothed, task.points, 1).squeeze(2))
        return (smoothed - closest).norm(dim=2)
