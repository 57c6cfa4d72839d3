"""Feature-based interpretability (arXiv 2403.07706)."""

from dataclasses import dataclass

from torch import Tensor

from explainers.adapters.layers import compute_layer_saliency
from explainers.explainer import Explainer
from explainers.task import Task


@dataclass(frozen=True)
class FBI(Explainer):
    """The L1 norm of each point's features before pooling. Ignores the class.

    Args:
        layer: The name of a module. By default, the last one with a feature for each point.
    """

    layer: str | None = None

    def attribute(self, task: Task) -> Tensor:
        return compute_layer_saliency(task, self.layer, False, lambda x: x.values.abs().sum(2))
