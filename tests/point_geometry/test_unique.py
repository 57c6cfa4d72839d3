import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from point_geometry.unique import find_unique_rows

VALUES = st.sampled_from([-1.5, -0.0, 0.0, 2.0, np.inf])


@given(arrays(float, st.tuples(st.integers(0, 30), st.integers(1, 4)), elements=VALUES))
def test_unique_rows_match_numpy(rows):
    _, *expected = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    np.testing.assert_equal(list(find_unique_rows(rows)), expected)
