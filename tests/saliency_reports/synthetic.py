"""Results with known scores, made without a model."""

from dataclasses import replace

import numpy as np

from explainers.inputs.sample import Sample
from explainers.results import Curves, ExplainedShape, Heatmap
from explainers.scenes.records import SceneObject
from point_geometry import Cloud, Shape
from point_geometry.sampling import SampledShape

CLASSES = ("chair", "table", "lamp")
ROLES = dict.fromkeys(["random", "height", "displacement"], "control") | {"curvature": "comparator"}
STEPS = np.arange(21) / 20


def make_curves(gap, floor=0.0):
    """Both protocols, falling from 1 to `floor`. With no floor, the smoothing gap is `gap`."""
    between = np.ones(19)
    deletion = np.r_[1, between * max((1 - gap * 21 / 19) / 2, floor), floor]
    insertion = np.r_[floor, between * max((1 + gap * 21 / 19) / 2, floor), 1]
    return {
        "smoothing": Curves(STEPS, deletion, STEPS, insertion),
        "dropping": Curves(STEPS[:-1], deletion[:-1], STEPS[1:], insertion[1:]),
    }


def make_explained_shape(
    name="a",
    label=0,
    predicted=None,
    gaps=None,
    *,
    count=64,
    classes=3,
    seed=0,
    floor=0.0,
    scored=True,
    constant=(),
    source=None,
):
    rng = np.random.default_rng(seed)
    gaps = {"rank": 0.6, "random": 0.1} if gaps is None else gaps
    predicted = (label or 0) if predicted is None else predicted
    points = rng.uniform(-1, 1, (count, 3)).astype(np.float32) * np.float32([0.3, 0.8, 0.5])
    points = points if source is None else source.points
    sphere = 0.6 * points / np.linalg.norm(points, axis=1, keepdims=True)
    probabilities = np.full(classes, 0.1 / (classes - 1), np.float32)
    probabilities[predicted] = 0.9
    heatmaps = []
    for target in dict.fromkeys([predicted, predicted if label is None else label]):
        for method, gap in gaps.items():
            along = points @ rng.normal(size=3).astype(np.float32)
            saliency = (along - along.min()) / np.ptp(along) * (method not in constant)
            scores = make_curves(gap, floor) if scored else {}
            order = np.argsort(-along)
            heatmaps.append(
                Heatmap(
                    method,
                    target,
                    saliency,
                    order,
                    scores,
                    10 * len(method),
                    order,
                    role=ROLES.get(method, "method"),
                )
            )
    pyramid = np.linspace(points, sphere, 11, dtype=np.float32) if scored else None
    sample = Sample(name, Cloud.from_arrays(points), "y", label, source=source)
    return ExplainedShape(sample, pyramid, probabilities, predicted, heatmaps)


def make_detections(scan_name, count, point_count=1000):
    """Return `count` explained boxes of one scan, each with 64 points of context."""
    rng = np.random.default_rng(0)
    vertices = rng.uniform(-1, 1, (point_count, 3)) * [20, 20, 1]
    scan = Shape(vertices, up="z", channels={"intensity": rng.random((point_count, 1), "f")})
    shapes = []
    for index in range(count):
        centre = [5.0 * index, 3.0, 0.0]
        rows = np.sort(np.linalg.norm(vertices - centre, axis=1).argsort()[:64])
        cloud = Cloud.from_arrays(vertices[rows].astype("f"))
        source = SampledShape(scan, cloud, vertices[rows], np.isin(np.arange(point_count), rows))
        name = f"{scan_name}/{index:02}_chair"
        shape = make_explained_shape(name, None, gaps={"rank": 0.5}, source=source)
        heatmap = replace(shape.heatmaps[0], curves={"dropping": make_curves(0.5)["dropping"]})
        scene = SceneObject(
            scan=scan_name,
            outcome="detection",
            class_name="chair",
            true_class_name=None,
            box=[*centre, 4.0, 2.0, 1.5, 0.3],
            score_name="confidence",
            score=0.9,
            best_score=0.95,
            recovered=None,
            point_count=20,
            distance=float(np.linalg.norm(centre)),
            margin=1.0,
            outside_fraction=0.1,
            neighbours=[],
        )
        sample = replace(shape.subject, up="z")
        changes = {"subject": sample, "pyramid": None, "heatmaps": [heatmap], "scene": scene}
        shapes.append(replace(shape, kind="detection", **changes))
    return shapes
