import numpy as np
import pytest

from datamodules import ShapeSet
from datamodules.shape_set import hold_out, hold_out_by_name

LABELS = np.repeat([0, 1, 3], [20, 10, 2])
ROWS = np.arange(len(LABELS))
SHAPES = ShapeSet(
    ROWS[:, None, None] * np.ones((4, 3)), LABELS, tuple(map(str, ROWS)), ROWS[:, None]
)


def test_subset():
    subset = SHAPES.subset([31, 2])
    assert subset.names == ("31", "2")
    assert subset.labels.tolist() == [3, 0]
    assert subset.points[:, 0, 0].tolist() == subset.parts[:, 0].tolist() == [31, 2]


@pytest.mark.parametrize(
    ("count", "per_class"), [(3, [1, 1, 0, 1]), (10, [4, 4, 0, 2]), (99, [20, 10, 0, 2])]
)
def test_balanced_counts(count, per_class):
    assert np.bincount(SHAPES.balanced(count, 0).labels).tolist() == per_class


def test_balanced_prefix():
    assert SHAPES.balanced(11, 5).names[:4] == SHAPES.balanced(4, 5).names
    assert set(SHAPES.balanced(11, 5).names) != set(SHAPES.balanced(11, 6).names)


@pytest.mark.parametrize(
    ("fraction", "held"), [(0, [0, 0, 0]), (0.01, [1, 1, 0]), (0.2, [4, 2, 0]), (0.99, [19, 9, 0])]
)
def test_hold_out_stratified(fraction, held):
    labels = np.repeat([0, 1, 2], [20, 10, 1])
    assert np.bincount(labels[hold_out(labels, fraction, 0)], minlength=3).tolist() == held


@pytest.mark.parametrize(("fraction", "held"), [(0, [0, 0]), (1e-6, [1, 0]), (0.999999, [19, 0])])
def test_hold_out_by_name_bounds(fraction, held):
    labels = np.repeat([0, 1], [20, 1])
    marked = hold_out_by_name(list(map(str, range(21))), labels, fraction, "test")
    assert np.bincount(labels[marked], minlength=2).tolist() == held


def test_select_per_class():
    names = ("b_2", "a_9", "b_1", "a_3")
    shapes = ShapeSet(np.zeros((4, 1, 3), np.float32), np.array([0, 1, 0, 1]), names)
    assert shapes.select_per_class(0).names == ("b_1", "a_3")
