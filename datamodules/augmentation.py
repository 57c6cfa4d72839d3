"""Random augmentation of training batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from point_geometry.frames import AXES, Axis
from point_geometry.transforms import (
    CloudTransform,
    RandomOcclusion,
    RandomOutliers,
    RandomShortcut,
)
from pointlens.utils.errors import require


@dataclass(frozen=True)
class Augmentation:
    """Random changes to each training cloud. All are off by default.

    Args:
        scale: Lowest and highest scale factor.
        per_axis: Draw a factor for each axis instead of one for the cloud.
        shift: Maximum offset along each axis.
        point_dropout: Maximum fraction of points replaced by the first; 0.875 is usual.
        jitter: Standard deviation of the noise on each coordinate.
        rotate: Rotate the cloud by a random angle about the up axis.
        occlusion: Probability of removing up to 70% of a cloud beyond a random plane.
        outliers: Probability of moving up to 5% of a cloud's points to random positions.
        shortcuts: A `findings.json`, whose confirmed shortcuts are made independent of the class.
    """

    scale: tuple[float, float] = (1.0, 1.0)
    per_axis: bool = False
    shift: float = 0.0
    point_dropout: float = 0.0
    jitter: float = 0.0
    rotate: bool = False
    occlusion: float = 0.0
    outliers: float = 0.0
    shortcuts: str | None = None

    def __post_init__(self) -> None:
        require(
            len(self.scale) == 2 and 0 < self.scale[0] <= self.scale[1] < math.inf,
            f"augmentation.scale is {list(self.scale)}; expected 0 < low <= high.",
        )
        for name, value in ("shift", self.shift), ("jitter", self.jitter):
            require(0 <= value < math.inf, f"augmentation.{name} is {value}; expected at least 0.")
        require(
            0 <= self.point_dropout < 1,
            f"augmentation.point_dropout is {self.point_dropout}; expected a fraction in [0, 1).",
        )
        for name, value in ("occlusion", self.occlusion), ("outliers", self.outliers):
            require(0 <= value <= 1, f"augmentation.{name} is {value}; expected a probability.")

    def build_transforms(self, channels: Sequence[str]) -> list[CloudTransform]:
        """Return the enabled per-cloud transforms, which run on the CPU before `apply`."""
        transforms = [RandomOcclusion(self.occlusion), RandomOutliers(self.outliers)]
        shortcuts = [RandomShortcut(self.shortcuts, channels)] if self.shortcuts else []
        return [transform for transform in (*shortcuts, *transforms) if transform.probability]

    def apply(self, points: Tensor, up: Axis | None, generator: torch.Generator) -> Tensor:
        """Augment a batch.

        Args:
            points: `(B, N, 3)`, or `(B, N, 6)` with normals.
            up: The rotation axis.
            generator: The only source of randomness, on the device of `points`.

        Returns:
            The augmented points, with the same shape.
        """
        batch, count, _ = points.shape
        points, *normals = points.split(3, 2)

        def draw_uniform(low: float, high: float, *size: int) -> Tensor:
            return points.new_empty(batch, *size).uniform_(low, high, generator=generator)

        if self.rotate:
            assert up is not None, "rotation needs an up axis"
            angles = draw_uniform(0, math.tau, 1)
            points, *normals = (_rotate(vectors, up, angles) for vectors in (points, *normals))
        factors = draw_uniform(*self.scale, 1, 3 if self.per_axis else 1)
        points = points * factors
        points = points + draw_uniform(-self.shift, self.shift, 1, 3)
        if self.jitter:
            points = points + torch.empty_like(points).normal_(0, self.jitter, generator=generator)
        if normals:
            # Dividing keeps a normal perpendicular to the stretched surface.
            points = torch.cat([points, normalize(normals[0] / factors, dim=2)], 2)
        if self.point_dropout:
            dropped = draw_uniform(0, 1, count, 1) < draw_uniform(0, self.point_dropout, 1, 1)
            points = torch.where(dropped, points[:, :1], points)
        return points


def _rotate(points: Tensor, up: Axis, angles: Tensor) -> Tensor:
    first, second = (axis for axis in range(3) if AXES[axis] != up)
    rotated = points.clone()
    rotated[..., first] = points[..., first] * angles.cos() - points[..., second] * angles.sin()
    rotated[..., second] = points[..., first] * angles.sin() + points[..., second] * angles.cos()
    return rotated
