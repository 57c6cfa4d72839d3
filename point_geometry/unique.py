"""Distinct rows of an array."""

import numpy as np


def find_unique_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `index` and `inverse` of `np.unique(rows, axis=0)`, several times faster."""
    order = np.lexsort(rows.T[::-1])
    ordered, is_first = rows[order], np.ones(len(rows), bool)
    is_first[1:] = (ordered[1:] != ordered[:-1]).any(1)
    inverse = np.empty_like(order)
    inverse[order] = is_first.cumsum() - 1
    return order[is_first], inverse
