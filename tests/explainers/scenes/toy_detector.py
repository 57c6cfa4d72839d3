"""A detector whose confidence in each of its fixed boxes is known by construction."""

import numpy as np
import torch

from pointlens import Detector, ModelCard

SIZE = np.array([4.0, 2.0, 1.6])
NAMES = ("car", "van")


def create_box(x, y):
    return np.array([x, y, SIZE[2] / 2, *SIZE, 0.0])


def generate_scan(boxes, extra=()):
    """Return ground points, 300 points in each box, and 60 around each centre in `extra`."""
    generator = np.random.default_rng(0)
    parts = [generator.uniform((0, -12, -0.1), (30, 12, -0.05), (2500, 3))]
    parts += [box[:3] + generator.uniform(-0.5, 0.5, (300, 3)) * box[3:6] for box in boxes]
    parts += [centre + generator.uniform(-0.25, 0.25, (60, 3)) for centre in extra]
    return generator.permutation(np.concatenate(parts)).astype(np.float32)


def select_front_top(points, box):
    relative = (points[:, :3] - box[:3]) / box[3:6]
    return (np.abs(relative) <= 0.5).all(1) & (relative[:, 0] > 0.2) & (relative[:, 2] > 0)


def select_near(points, centre):
    return (np.abs(points[:, :3] - centre) <= 0.25).all(1)


class ToyDetector:
    """Needs the upper front of each box. `factors` maps a box's index to a further factor."""

    def __init__(self, boxes, factors=None):
        self.boxes, self.factors, self.call_sizes = np.array(boxes), factors or {}, []

    def __call__(self, clouds):
        self.call_sizes += map(len, clouds)
        return [self.detect(cloud.numpy()) for cloud in clouds]

    def detect(self, points):
        scores = np.array(
            [0.9 * np.tanh(select_front_top(points, b).sum() / 25) for b in self.boxes]
        )
        for index, factor in self.factors.items():
            scores[index] *= factor(points)
        kept = scores > 0.1
        return {
            "boxes": torch.tensor(self.boxes[kept]),
            "scores": torch.tensor(scores[kept]),
            "labels": torch.zeros(kept.sum()),
        }


def create_detector(boxes, factors=None, **options):
    return Detector(ToyDetector(boxes, factors), card=ModelCard(class_names=NAMES), **options)
