import json

import numpy as np
import pytest

from point_geometry import Cloud
from point_geometry.patches import extract_patch, insert_patch


def make_sphere(count, radius):
    points = np.random.default_rng(count).normal(size=(count, 3))
    points *= radius / np.linalg.norm(points, axis=1, keepdims=True)
    return Cloud.from_arrays(points, {"intensity": np.zeros((count, 1))})


@pytest.mark.parametrize(("attached", "height"), [(False, 1.5), (True, 2.5)])
def test_insert_patch(attached, height):
    source, target = make_sphere(500, 1), make_sphere(1000, 2)
    source.positions[:5], source.channels["intensity"][:5] = (0, 1.5, 0), 1
    patch = json.loads(json.dumps(extract_patch(source, np.arange(5))))
    result = insert_patch(target, patch, np.random.default_rng(0), attached)
    inserted = result.channels["intensity"][:, 0] == 1
    assert inserted.sum() == 10
    np.testing.assert_allclose(result.positions[inserted], [[0, height, 0]] * 10, atol=0.2)
    np.testing.assert_array_equal(result.positions[~inserted], target.positions[~inserted])
    assert not target.channels["intensity"].any()
