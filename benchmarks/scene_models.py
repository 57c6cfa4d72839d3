"""Scenes with a known answer, and the models that define it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

ROOM_SIZE, CUE_RADIUS = np.array([6.0, 5.0, 2.6]), 0.075
CUE_CENTRE, REGION_CENTRE = np.array([4.1, 0.0, 1.5]), np.array([2.0, 2.5, 0.0])


def generate_room(point_count: int, seed: int = 0) -> np.ndarray:
    """Return `(N, 3)` points on the floor and the four walls of a room, in random order."""
    generator = np.random.default_rng(seed)
    axes, sides = np.array([2, 0, 0, 1, 1]), np.array([0, 0, 1, 0, 1])
    areas = ROOM_SIZE.prod() / ROOM_SIZE[axes]
    faces = generator.choice(len(axes), point_count, p=areas / areas.sum())
    points = generator.random((point_count, 3))
    points[np.arange(point_count), axes[faces]] = sides[faces]
    return (points * ROOM_SIZE).astype(np.float32)


class CueSegmenter:
    """Gives every point class 1 as far as a 15 cm patch of a wall is present.

    Args:
        room: The unperturbed points.
        saturation: The fraction of the patch's points that gives the full score.
        centre: Of the patch.
    """

    def __init__(
        self, room: np.ndarray, saturation: float = 1.0, centre: np.ndarray = CUE_CENTRE
    ) -> None:
        self.centre = torch.tensor(centre).float()
        self.required = saturation * float(self._count_cue_points(torch.from_numpy(room)))

    def __call__(self, clouds: Sequence[Tensor]) -> list[Tensor]:
        presences = [(self._count_cue_points(c) / self.required).clamp(max=1) for c in clouds]
        logits = [torch.stack([0 * presence, 6 * presence - 3]) for presence in presences]
        return [row.expand(len(cloud), 2) for row, cloud in zip(logits, clouds, strict=True)]

    def _count_cue_points(self, cloud: Tensor) -> Tensor:
        return ((cloud[:, :3] - self.centre).square().sum(1) < CUE_RADIUS**2).sum()
