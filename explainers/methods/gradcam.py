"""Grad-CAM for point clouds."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from explainers.adapters.layers import Activations, compute_layer_saliency
from explainers.explainer import Explainer
from explainers.task import Task
from pointlens.utils.errors import require


@dataclass(frozen=True)
class GradCAM(Explainer):
    """Each point's features, summed with channel weights from the target's gradient.

    Args:
        layer: The name of a module. By default, the last one with a feature for each point.
        pooling: Reduction of the gradient over points: `max` as in the 3-D paper, or `mean`.
        rectify: Count only positive features. By default, on with max pooling and off with mean.
    """

    layer: str | None = None
    pooling: Literal["max", "mean"] = "max"
    rectify: bool | None = None

    def __post_init__(self) -> None:
        require(self.pooling in ("max", "mean"), f"pooling is {self.pooling!r}; give max or mean.")

    @property
    def name(self) -> str:
        return "gradcam"

    def attribute(self, task: Task) -> Tensor:
        return compute_layer_saliency(task, self.layer, True, self._sum_weighted_channels)

    def _sum_weighted_channels(self, layer: Activations) -> Tensor:
        assert layer.gradients is not None
        weights = layer.gradients.amax(1) if self.pooling == "max" else layer.gradients.mean(1)
        # Max-pooled gradients are non-negative, so without a ReLU the many points far below a
        # channel's maximum would outweigh the few that reach it.
        rectify = self.pooling == "max" if self.rectify is None else self.rectify
        values = layer.values.relu() if rectify else layer.values
        return (values @ weights.unsqueeze(2)).squeeze(2)
