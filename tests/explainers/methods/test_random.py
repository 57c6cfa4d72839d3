import numpy as np
from scipy.spatial import KDTree

from tests.explainers.methods.toy_models import BUMPS, ConstantNet, saliency


def test_random_smooth_and_seeded():
    values, neighbour = saliency("random"), KDTree(BUMPS).query(BUMPS, [2])[1][:, 0]
    assert np.corrcoef(values, values[neighbour])[0, 1] > 0.5
    assert np.array_equal(values, saliency("random", ConstantNet()))
    others = [np.corrcoef(values, saliency("random", seed=seed))[0, 1] for seed in range(1, 9)]
    assert abs(np.mean(others)) < 0.25
