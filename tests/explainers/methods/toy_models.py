"""A shape and models whose right explanations are known by construction."""

from typing import ClassVar

import numpy as np
import torch
import trimesh
from torch import nn

from explainers import Classifier, Task, explain
from explainers.checks.localisation import compute_auroc
from explainers.targets import ClassTarget
from point_geometry import Cloud, Shape
from point_geometry.arrays import stack_clouds
from smoothing import build_pyramid


def ball(count=400):
    """Evenly spread points on the unit sphere."""
    step = np.arange(count) + 0.5
    z, turn = 1 - 2 * step / count, np.pi * (1 + 5**0.5) * step
    return np.stack([np.sqrt(1 - z**2) * np.cos(turn), np.sqrt(1 - z**2) * np.sin(turn), z], 1)


_BALL = ball()
NOSE, HORN = _BALL[:, 0] > 0.93, _BALL[:, 1] > 0.93
BUMPS = (_BALL * (1 + 8 * (_BALL[:, :2].max(1, keepdims=True) - 0.9).clip(0))).astype(np.float32)
"""A ball with a nose along x and a horn along y."""


class Protrusion(nn.Module):
    def forward(self, points):
        return (points[..., :2] - 1.1).relu()


class BumpNet(nn.Module):
    """Class 0 needs the nose. Class 1 has a little evidence from the horn."""

    def __init__(self):
        super().__init__()
        self.reach = Protrusion()

    def forward(self, points):
        assert points.shape[2] == 3
        nose, horn = self.reach(points).amax(1).unbind(1)
        return torch.stack([8 * nose - 2, 0.5 * horn], 1)


class ConstantNet(nn.Module):
    """Gives each of two classes 0.5, whatever it sees."""

    def forward(self, points):
        return 0 * (points @ torch.ones(3, 2)).mean(1)


def saliency(method, model=None, points=BUMPS, target=0, seed=0):
    result = explain(model or BumpNet(), points, method, target, seed, protocols=())
    return result.saliency[0].numpy()


def assert_localizes_nose(method):
    values = saliency(method)
    assert compute_auroc(values, NOSE) > 0.9
    assert NOSE[values.argmax()] and values[NOSE].mean() > values[HORN].mean() + 0.1


def create_task(model, points=BUMPS):
    clouds = stack_clouds([Cloud.from_arrays(points)], torch.device("cpu"))
    levels = build_pyramid(points)
    return Task(Classifier(model), clouds, [ClassTarget(0)], lambda: levels, "0")


def create_bumpy_mesh(height=0.3, width=0.02):
    """A sphere with one bump along z, and a mask of the bump's top."""
    sphere = trimesh.creation.icosphere(4)
    rise = np.exp(-((sphere.vertices - (0, 0, 1)) ** 2).sum(1) / width)
    return Shape(sphere.vertices * (1 + height * rise[:, None]), sphere.faces, "y"), rise > 0.5


class ShadowNet(nn.Module):
    """A tiny image network, whose only class responds to dark pixels inside the outline."""

    pretrained_cfg: ClassVar = {"input_size": (3, 64, 64), "mean": (0, 0, 0), "std": (1, 1, 1)}

    def __init__(self, margin=7):
        super().__init__()
        self.margin = margin

    def forward_features(self, images):
        outside = nn.functional.max_pool2d(
            (images == 1).float(), 2 * self.margin + 1, 1, self.margin
        )
        return nn.functional.avg_pool2d((0.6 - images).relu() * (1 - outside), 4)

    def forward_head(self, features):
        return features.mean((1, 2, 3))[:, None]
