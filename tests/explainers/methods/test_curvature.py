import numpy as np

from explainers.checks.localisation import compute_auroc
from tests.explainers.methods.toy_models import HORN, NOSE, ConstantNet, saliency


def test_curvature_ignores_model():
    values = saliency("curvature")
    assert compute_auroc(values, NOSE) > 0.75 and compute_auroc(values, HORN) > 0.75
    assert np.array_equal(values, saliency("curvature", ConstantNet()))
