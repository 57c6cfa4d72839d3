import numpy as np
import pytest

from explainers import explain
from tests.explainers.methods.toy_models import BUMPS, ConstantNet


@pytest.mark.parametrize(("up", "axis"), [(None, 1), ("x", 0), ("z", 2)])
def test_height_up_axis(up, axis):
    values = explain(ConstantNet(), BUMPS, "height", up=up, protocols=()).saliency[0]
    assert np.corrcoef(values, BUMPS[:, axis])[0, 1] > 0.9999
