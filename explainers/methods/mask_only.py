"""The I-GOS objective with plain gradients, after Fong and Vedaldi 2017."""

from dataclasses import dataclass

from torch import Tensor

from explainers.methods.common.adam import Adam
from explainers.methods.common.mask_objective import MaskExplainer, MaskObjective
from explainers.task import Task
from pointlens.utils.errors import require


@dataclass(frozen=True)
class MaskOnly(MaskExplainer):
    """Projected Adam on the mask.

    Args:
        iterations: Descent steps.
        rate: Adam's learning rate.
    """

    iterations: int = 300
    rate: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.iterations >= 1 and self.rate > 0, "iterations and rate must be above 0.")

    def attribute(self, task: Task) -> Tensor:
        objective, adam = MaskObjective(self, task), Adam()
        mask = objective.interpolation.create_zeros()
        for _ in range(self.iterations):
            slope = objective.compute_gradient(mask, 1)
            mask = (mask - self.rate * adam.compute_direction(slope)).clamp(0, 1)
        return objective.interpolation(mask)
