import numpy as np
import pytest

from point_geometry import Cloud
from point_geometry.corruptions import CORRUPTIONS

NORMALS = np.random.default_rng(0).normal(size=(1000, 3)).astype(np.float32)
NORMALS /= np.linalg.norm(NORMALS, axis=1, keepdims=True)
SPHERE = Cloud.from_arrays(10 * NORMALS + 50, {"normal": NORMALS})


def corrupt(name, level):
    return CORRUPTIONS[name].apply(SPHERE, level, np.random.default_rng(1), "y")


@pytest.mark.parametrize(
    ("name", "level", "fraction", "offset"),
    # From a distance of 3 radii, a third of a sphere is visible.
    [("view", 1, 1 / 3, 2 / 3), ("occlusion", 0.5, 0.5, 0.5), ("density", 0.75, 0.25, 0.55)],
)
def test_removal_is_one_sided(name, level, fraction, offset):
    result = corrupt(name, level)
    np.testing.assert_array_equal(result.positions, SPHERE.positions[result.index])
    assert len(result.index) / 1000 == pytest.approx(fraction, abs=0.08)
    assert np.linalg.norm(result.channels["normal"].mean(0)) == pytest.approx(offset, abs=0.1)


def test_outliers_and_noise_scale_with_radius():
    moved = (corrupt("outliers", 10).positions != SPHERE.positions).any(axis=1)
    assert moved.sum() == 10
    assert 5 < np.abs(corrupt("outliers", 10).positions[moved] - 50).max() < 11
    assert (corrupt("noise", 0.02).positions - SPHERE.positions).std() == pytest.approx(0.2, 0.1)


def test_tilt_rotates_up_axis_and_normals():
    result = corrupt("tilt", 20)
    rotation = np.linalg.lstsq(NORMALS, result.channels["normal"])[0]
    assert np.degrees(np.arccos(rotation[1, 1])) == pytest.approx(20, abs=0.01)
    offsets = SPHERE.positions - SPHERE.positions.mean(0)
    np.testing.assert_allclose(
        result.positions - result.positions.mean(0), offsets @ rotation, atol=1e-3
    )
