"""Taubin smoothing, with each point's neighbourhood in place of a mesh."""

from dataclasses import dataclass

from torch import Tensor

from smoothing.flow import Flow
from smoothing.two_ring import average_two_ring


@dataclass(frozen=True)
class TaubinFlow(Flow):
    """Moves each point relative to its two-ring's mean, which uneven density biases."""

    def apply_half_step(self, points: Tensor, k: int, rate: float) -> Tensor:
        return points.lerp(average_two_ring(points, k, points), rate)
