"""The base class of methods that depend only on the geometry."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import torch

from explainers.explainer import Attribution, Explainer
from explainers.task import Task
from point_geometry.sampling import SampledShape
from point_geometry.shape import Shape


@dataclass(frozen=True)
class Comparator(Explainer):
    """Works on the mesh or the whole scan where there is one, and else on the model's points."""

    role = "comparator"

    @abstractmethod
    def saliency(self, shape: Shape, points: np.ndarray) -> np.ndarray:
        """Return `(M,)` saliency at `(M, 3)` `points` on `shape`. NaN rows get NaN."""

    def attribute(self, task: Task) -> Attribution:
        maps: list[np.ndarray] = []
        on_vertices: list[np.ndarray | None] = []
        for cloud, source, up in zip(task.points, task.sources, task.up_axes, strict=True):
            if source is not None and _has_more_detail(source):
                points = np.concatenate([source.source_points, source.shape.vertices])
                values = self.saliency(source.shape, points)
                on_vertices.append(values[len(cloud) :])
            else:
                points = cloud.cpu().double().numpy()
                values = self.saliency(Shape(points, up=up), points)
                on_vertices.append(None)
            maps.append(values[: len(cloud)])
        return Attribution(torch.from_numpy(np.stack(maps)).float(), on_vertices=on_vertices)


def _has_more_detail(source: SampledShape) -> bool:
    """Return whether the source has more detail than its sample, which must cover all of it."""
    shape = source.shape
    return source.covered is None and (
        shape.faces is not None or shape.valid.sum() > len(source.points)
    )
