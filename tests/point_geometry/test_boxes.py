import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from point_geometry.boxes import BOX_EDGES, Box, compute_box_distances, compute_corners, compute_iou
from pointlens import PointLensError

CUBE = np.array([0, 0, 0, 2, 2, 2, 0.0])


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (CUBE, 1),
        ([1, 0, 0, 2, 2, 2, 0], 1 / 3),
        ([0, 0, 1, 2, 2, 2, math.pi], 1 / 3),
        ([2, 0, 0, 2, 2, 2, 0], 0),
        ([0, 0, 3, 2, 2, 2, 0], 0),
        ([0, 0, 0, 1, 1, 1, 0.3], 1 / 8),
        ([0, 0, 0, 2, 2, 2, math.pi / 4], 2**-0.5),
    ],
)
def test_iou_known_values(other, expected):
    assert compute_iou(CUBE[None], np.array([other])).item() == pytest.approx(expected, abs=1e-5)


@given(st.integers(0, 1000))
def test_iou_matches_monte_carlo(seed):
    generator = np.random.default_rng(seed)
    boxes = generator.uniform([-0.5] * 3 + [1] * 3 + [-4], [0.5] * 3 + [2.5] * 3 + [4], (2, 7))
    points = generator.uniform(-2.3, 2.3, (60_000, 3))
    first, second = (compute_box_distances(points, box) == 0 for box in boxes)
    expected = (first & second).sum() / (first | second).sum()
    assert compute_iou(boxes[:1], boxes[1:]).item() == pytest.approx(expected, abs=0.03)


def test_corners_follow_heading():
    corners = compute_corners(np.array([1, 2, 3, 4, 2, 1, math.pi / 2]))
    assert corners[0] == pytest.approx([0, 4, 2.5])
    lengths = np.linalg.norm(np.diff(corners[BOX_EDGES], axis=1), axis=2)
    assert sorted(lengths.ravel()) == pytest.approx([1] * 4 + [2] * 4 + [4] * 4)


@pytest.mark.parametrize(
    ("centre", "size", "message"),
    [
        ((0, 0), (1, 1, 1), "3 values"),
        ((0, 0, 0), (1, 0, 1), "positive"),
        ((0, 0, math.nan), (1, 1, 1), "NaN"),
    ],
)
def test_box_invalid(centre, size, message):
    with pytest.raises(PointLensError, match=message):
        Box(centre, size)
