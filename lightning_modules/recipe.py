"""The optimiser and its schedule."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn

from pointlens.utils.errors import require

WARMUP_FRACTION = 0.1


@dataclass(frozen=True)
class Recipe:
    """How a classifier is optimised.

    Args:
        optimizer: adam and sgd add the weight decay to the gradient; adamw decouples it.
        lr: The highest learning rate.
        momentum: For sgd.
        weight_decay: Applied to all parameters.
        schedule: step multiplies the rate by step_factor every step_epochs. cosine falls to
            min_lr over the run. one_cycle does so after warming up over a tenth of it.
        step_epochs: For the step schedule.
        step_factor: For the step schedule.
        min_lr: The rate never falls below this.
        label_smoothing: Fraction of each label that is spread over all classes.
    """

    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    lr: float = 1e-3
    momentum: float = 0.9
    weight_decay: float = 1e-4
    schedule: Literal["step", "cosine", "one_cycle"] = "step"
    step_epochs: int = 20
    step_factor: float = 0.7
    min_lr: float = 0.0
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        require(self.lr > 0, f"recipe.lr is {self.lr}; expected a value above 0.")
        require(0 <= self.min_lr <= self.lr, f"recipe.min_lr is {self.min_lr}; expected 0 to lr.")
        require(
            self.step_epochs >= 1, f"recipe.step_epochs is {self.step_epochs}; expected 1 or more."
        )
        for name in ("momentum", "weight_decay", "step_factor", "label_smoothing"):
            value = getattr(self, name)
            require(0 <= value <= 1, f"recipe.{name} is {value}; expected a value from 0 to 1.")

    def build_optimizer(
        self, parameters: Iterable[nn.Parameter], fused: bool
    ) -> torch.optim.Optimizer:
        """Return the optimiser for `parameters`. `fused` selects Adam's fused implementation."""
        if self.optimizer == "sgd":
            return torch.optim.SGD(
                parameters, self.lr, momentum=self.momentum, weight_decay=self.weight_decay
            )
        adam = torch.optim.AdamW if self.optimizer == "adamw" else torch.optim.Adam
        return adam(parameters, self.lr, weight_decay=self.weight_decay, fused=fused)

    def compute_lr_factor(self, step: int, step_count: int) -> float:
        """Return the fraction of `lr` at a scheduler `step`: an epoch, or a batch for one_cycle."""
        floor = self.min_lr / self.lr
        if self.schedule == "step":
            return max(self.step_factor ** (step // self.step_epochs), floor)
        warmup_steps = (
            math.ceil(WARMUP_FRACTION * step_count) if self.schedule == "one_cycle" else 0
        )
        if step < warmup_steps:
            return max((step + 1) / warmup_steps, floor)
        progress = min((step - warmup_steps) / max(step_count - warmup_steps, 1), 1)
        return floor + (1 - floor) * (1 + math.cos(math.pi * progress)) / 2
