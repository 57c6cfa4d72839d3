import numpy as np

from point_geometry.selection import order_by_class, rank_within_class


def test_input_order():
    labels = ["b", "b", None, "a", "b", None]
    assert rank_within_class(labels).tolist() == [0, 1, 0, 0, 2, 1]
    assert order_by_class(labels).tolist() == [0, 2, 3, 1, 5, 4]
    assert order_by_class([]).tolist() == []


def test_seeded_order_is_balanced():
    labels = np.repeat([0, 1, 3], [5, 3, 1])
    order = order_by_class(labels, seed=1)
    assert sorted(order) == list(range(9))
    assert np.bincount(labels[order[:7]]).tolist() == [3, 3, 0, 1]
    assert order.tolist() != order_by_class(labels, seed=2).tolist()
