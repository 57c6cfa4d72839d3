"""Adam's direction for one tensor. `torch.optim` would add a second of imports to each command."""

from torch import Tensor

BETA_2 = 0.999


class Adam:
    def __init__(
        self, momentum: float = 0.9, row_weight: float = 0.0, epsilon: float = 1e-12
    ) -> None:
        """`row_weight` blends each second moment with its row mean, to damp small gradients."""
        self.momentum, self.row_weight, self.epsilon = momentum, row_weight, epsilon
        self.step_count = 0

    def compute_direction(self, gradient: Tensor) -> Tensor:
        self.step_count += 1
        if self.step_count == 1:
            self.mean, self.square = gradient, gradient.square()
        else:  # these rates include the bias correction
            self.mean = self.mean.lerp(gradient, self._get_rate(self.momentum))
            self.square = self.square.lerp(gradient.square(), self._get_rate(BETA_2))
        square = self.square.lerp(self.square.mean(1, keepdim=True), self.row_weight)
        return self.mean / (square.sqrt() + self.epsilon)

    def _get_rate(self, decay: float) -> float:
        return (1 - decay) / (1 - decay**self.step_count)
