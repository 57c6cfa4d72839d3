"""The base class of smoothing algorithms: a schedule of erosions and dilations."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from pointlens.utils.errors import require

FLOW_POINTS = 1024
"""The cloud size that the neighbour counts refer to, and the largest that a flow receives."""
MIN_NEIGHBOURS = 6


@dataclass(frozen=True)
class Flow:
    """A smoothing algorithm. Its `repr` identifies it in the pyramid cache.

    Args:
        erosion: Fraction of the distance that a point moves toward its neighbourhood.
        dilation: Fraction by which it then moves away.
        iterations: Erosion and dilation pairs in each level.
        neighbours: K for each level, at 1024 points. Smaller clouds use fewer.
    """

    erosion: float = 0.7
    dilation: float = 1.0
    iterations: int = 8
    neighbours: tuple[int, ...] = (20, 20, 30, 30, 40, 40, 50, 50, 60, 60)

    def __post_init__(self) -> None:
        require(0 < self.erosion <= 1, f"erosion is {self.erosion}; expected above 0, up to 1.")
        require(0 <= self.dilation <= 2, f"dilation is {self.dilation}; expected 0 to 2.")
        require(self.iterations >= 1, f"iterations is {self.iterations}; expected 1 or more.")
        require(len(self.neighbours) >= 2, "neighbours needs a count for each of 2 or more levels.")

    def apply_half_step(self, points: Tensor, k: int, rate: float) -> Tensor:
        """Move all `(B, N, 3)` points, using `k` neighbours: inward for a positive `rate`."""
        raise NotImplementedError

    def iterate_levels(self, points: Tensor) -> Iterator[Tensor]:
        """Yield the `(B, N, 3)` clouds after each level, without rescaling them."""
        count = points.shape[1]
        for k in self.neighbours:
            k = min(max(round(k * count / FLOW_POINTS), MIN_NEIGHBOURS), count - 1)
            for _ in range(self.iterations):
                points = self.apply_half_step(points, k, self.erosion)
                points = self.apply_half_step(points, k, -self.dilation)
            yield points
