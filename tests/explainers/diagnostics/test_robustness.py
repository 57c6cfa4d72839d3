from dataclasses import replace

import numpy as np
import pytest

from explainers import Classifier, explain
from explainers.diagnostics.robustness import correlate_occlusions, evaluate_robustness
from pointlens.utils.errors import PointLensError
from tests.explainers.diagnostics.models import HeightModel, make_cloud

LABELS = [0] * 30 + [1] * 10
CLOUDS = [make_cloud(seed, spike=label) for seed, label in enumerate(LABELS)]


def test_known_weaknesses():
    options = {"corruptions": ["occlusion", "noise"], "seed": 1}
    table = evaluate_robustness(HeightModel(), CLOUDS, LABELS, **options)
    by_class = evaluate_robustness(HeightModel(), CLOUDS, LABELS, by_class=True, **options)
    assert table["corruption"].tolist() == ["none"] + ["occlusion"] * 3 + ["noise"] * 3
    accuracy = by_class.pivot_table("accuracy", ["corruption", "severity"], "label", sort=False)
    np.testing.assert_allclose(accuracy @ [0.75, 0.25], table["accuracy"])
    # Only the loss of the spike changes a prediction.
    assert (accuracy[0] == 1).all() and (accuracy.loc[["none", "noise"], 1] == 1).all()
    assert accuracy.loc[("occlusion", 3), 1] < 0.8


def test_fixed_size_model():
    def model(points):
        return HeightModel()(points.reshape(len(points), 200, 3))

    table = evaluate_robustness(
        Classifier(model, "BN3"), CLOUDS[:2], LABELS[:2], corruptions=["view", "density"]
    )
    assert (table["accuracy"] == 1).all()


def test_occlusion_correlation_sign():
    (shape,) = explain(HeightModel(), make_cloud(), "random", protocols=()).shapes
    classifier, spike = Classifier(HeightModel()), np.arange(200) < 5
    for saliency, sign in (spike, 1), (~spike, -1):
        heatmap = replace(shape.heatmaps[0], saliency=saliency.astype(float))
        with classifier.session():
            result = correlate_occlusions(
                classifier, shape.subject, heatmap, np.random.default_rng(0)
            )
        assert sign * result[0] > 0.9


def test_invalid_input():
    with pytest.raises(PointLensError, match="labels="):
        evaluate_robustness(HeightModel(), CLOUDS)
    with pytest.raises(PointLensError, match="view, occlusion"):
        evaluate_robustness(HeightModel(), CLOUDS, LABELS, corruptions="noise")
