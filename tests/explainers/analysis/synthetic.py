"""Shapes and models whose findings are known by construction."""

from dataclasses import dataclass

import numpy as np
import torch

from explainers import Classifier, Explainer, ModelCard, explain

CLASSES = ("marked", "tall", "wide")
POINT_COUNT, BLOB_SIZE, CORNER = 256, 6, np.array([0.8, 0.8, 0.8])


def make_rods(each=5, blob=True):
    """Vertical and horizontal rods. Class 0 is vertical, and its first points are a blob."""
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], each)
    sizes = np.array([[0.1, 1, 0.1], [0.1, 1, 0.1], [1, 0.1, 0.1]])[labels]
    points = rng.uniform(-1, 1, (len(labels), POINT_COUNT, 3)) * sizes[:, None]
    if blob:
        points[labels == 0, :BLOB_SIZE] = CORNER + rng.normal(0, 0.01, (each, BLOB_SIZE, 3))
    return points.astype(np.float32), labels


def score_corner_proximity(points):
    return (1 - 5 * (points - torch.tensor(CORNER).to(points)).norm(dim=-1)).relu()


def classify_by_shortcut(points):
    assert points.shape[2] == 3
    wide, tall, _ = points.std(1).unbind(1)
    return torch.stack([16 * score_corner_proximity(points).amax(1) - 2, 10 * tall, 10 * wide], 1)


def make_classifier(model=classify_by_shortcut, up="y"):
    card = ModelCard(CLASSES, POINT_COUNT, up, frame="given")
    return Classifier(model, "BN3", card=card, output="logits")


@dataclass(frozen=True)
class DistanceMap(Explainer):
    """A map that costs nothing, highest near `centre`."""

    centre: tuple = tuple(CORNER)

    def attribute(self, task):
        return -(task.points - torch.tensor(self.centre).to(task.points)).norm(dim=2)


def explain_rods(model=classify_by_shortcut, method=None, data=None, up="y", **options):
    points, labels = make_rods() if data is None else data
    classifier, method = make_classifier(model, up), method or DistanceMap()
    return explain(classifier, points, method, labels=labels, protocols=["dropping"], **options)
