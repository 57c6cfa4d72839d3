import numpy as np
import torch
from torch import nn


class HeightModel(nn.Module):
    """Class 1 if any point is above z = 1.5, and class 0 otherwise."""

    def forward(self, points):
        _, _, heights = points.unbind(2)
        logit = 10 * (heights.amax(1) - 1.5)
        return torch.stack([torch.zeros_like(logit), logit], 1)


def make_cloud(seed=0, spike=True):
    """200 points in the unit cube. With `spike`, the first 5 are near (0, 0, 2)."""
    points = np.random.default_rng(seed).random((200, 3), np.float32)
    if spike:
        points[:5] = points[:5] / 100 + (0, 0, 2)
    return points
