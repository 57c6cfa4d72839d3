import numpy as np
import pytest
from torch import nn

from explainers import Zheng
from tests.explainers.methods.toy_models import BUMPS, NOSE, saliency


class MeanPosition(nn.Module):
    def forward(self, points):
        return points.mean(1) @ points.new_tensor([[1.0, 0], [0, 0], [0, 0]])


def test_zheng_localization():
    assert NOSE[saliency("zheng").argmax()]


@pytest.mark.parametrize("power", [0, 1, 2])
def test_zheng_values(power):
    points = BUMPS[1:]  # an odd count has one median
    outward = points - np.median(points, axis=0)
    expected = outward[:, 0] * np.linalg.norm(outward, axis=1) ** power
    expected = (expected - expected.min()) / np.ptp(expected)
    np.testing.assert_allclose(saliency(Zheng(power), MeanPosition(), points), expected, atol=1e-5)
