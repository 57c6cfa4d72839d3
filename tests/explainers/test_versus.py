import numpy as np
import pytest
import torch

from explainers import Rank, Versus, explain
from explainers.checks.localisation import compute_auroc
from explainers.metrics.statistics import summarise
from pointlens.utils.errors import PointLensError
from tests.explainers.analysis.synthetic import CLASSES, DistanceMap, make_classifier, make_rods
from tests.explainers.methods.toy_models import BUMPS, HORN, NOSE


def classify_nose_or_horn(points):
    """Both classes need the ball, which therefore tells neither from the other."""
    assert points.shape[2] == 3
    nose, horn = (points[..., :2] - 1.1).relu().amax(1).unbind(1)
    ball = 3 * points[..., 2].abs().amax(1)
    return torch.stack([ball + 4 * nose, ball + 3 * horn, 0 * ball + 2], 1)


def test_saliency_sign():
    (shape,) = explain(
        classify_nose_or_horn, BUMPS, Rank(200), Versus(0, 1), protocols=["dropping"]
    ).shapes
    (heatmap,) = shape.heatmaps
    values = heatmap.saliency
    assert heatmap.signed and heatmap.target_key == shape.target_key == (0, 1)
    assert compute_auroc(values, NOSE) > 0.9 and compute_auroc(-values, HORN) > 0.9
    assert values[NOSE].mean() > 0 > values[HORN].mean() and np.abs(values).max() == pytest.approx(
        1
    )
    odds = np.log(shape.probabilities[0] / shape.probabilities[1])
    assert heatmap.curves["dropping"].deletion[0] == pytest.approx(odds, abs=1e-5)


def test_default_first_class():
    questions = [
        explain(classify_nose_or_horn, BUMPS, "height", Versus(None, other), protocols=())
        .shapes[0]
        .target_key
        for other in (0, 1, 2)
    ]
    assert questions == [(1, 0), (0, 1), (0, 2)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": Versus("tall", 1)}, "versus itself"),
        ({"target": Versus("tall", "round")}, "no class 'round'"),
        ({"target": [Versus(0, 1), 0, 0]}, "same kind of target"),
        ({"errors": True}, "true class"),
        ({"errors": True, "labels": [0, 1, 2]}, "No shape is misclassified"),
        ({"errors": ("tall", "tall"), "labels": [0, 1, 2]}, "another, predicted one"),
    ],
)
def test_invalid_target(options, message):
    with pytest.raises(PointLensError, match=message):
        explain(make_classifier(), make_rods(1)[0], "height", **options)


def explain_selection(**options):
    points = dict(zip("abcdef", make_rods(2)[0], strict=True))
    return explain(
        make_classifier(), points, DistanceMap(), protocols=["dropping"], **options
    ).shapes


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"errors": True}, "bdf"),
        ({"errors": "tall"}, "bf"),
        ({"errors": ("tall", "wide")}, "f"),
        ({"errors": True, "classes": ["wide"]}, "d"),
        ({"classes": "tall"}, "bcf"),
        ({"classes": "tall", "labels": None}, "cd"),
    ],
)
def test_selection(options, names):
    shapes = explain_selection(**{"labels": [0, 1, 1, 2, 2, 1]} | options)
    assert "".join(shape.name for shape in shapes) == names
    if "errors" in options:
        assert all([h.target_key for h in s.heatmaps] == [s.error_key] for s in shapes)


def test_error_statistics():
    shapes = explain_selection(labels=[1, 1, 1, 1, 2, 0])
    assert [h.target_key for h in shapes[0].heatmaps] == [(0, None), (1, None), (0, 1)]
    errors = summarise(shapes, CLASSES)["errors"]
    assert errors["shapes"] == 3
    assert errors["pairs"][0] == {"label": "tall", "predicted": "marked", "shapes": 2}
    (first, _) = errors["methods"]["distance_map"]["protocols"]["dropping"]["classes"][::-1]
    assert first["gap"] == pytest.approx(
        np.mean([s.heatmaps[2].curves["dropping"].gap for s in shapes[:2]])
    )
