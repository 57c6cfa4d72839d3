import numpy as np
from scipy.spatial import KDTree

from smoothing import build_pyramid
from tests.explainers.methods.toy_models import BUMPS, ConstantNet, saliency


def test_displacement_values():
    distances = KDTree(BUMPS).query(build_pyramid(BUMPS)[0, -1])[0]
    expected = (distances - distances.min()) / np.ptp(distances)
    np.testing.assert_allclose(saliency("displacement", ConstantNet()), expected, atol=1e-4)
