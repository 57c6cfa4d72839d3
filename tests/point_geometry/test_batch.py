import numpy as np
import pytest
import torch

from point_geometry import Cloud, PointBatch
from pointlens import PointLensError


@pytest.fixture
def batch():
    clouds = [np.arange(3.0 * size).reshape(size, 3) + size * 100 for size in (2, 3)]
    return PointBatch.pack([Cloud.from_arrays(p, {"x": -p[:, :1]}) for p in clouds], "cpu")


def test_offsets_and_indices(batch):
    assert batch.offsets.tolist() == [2, 5] and batch.batch.tolist() == [0, 0, 1, 1, 1]
    assert batch.point_index.tolist() == [0, 1, 0, 1, 2]
    assert [cloud.shape for cloud in batch.to_list()] == [(2, 3), (3, 3)]


def test_select_cuts_and_repeats(batch):
    selected = batch.select(torch.tensor([1, 0]), [2, 5])
    assert selected.point_index.tolist() == [0, 1, 0, 1, 0, 1, 0]
    assert selected.sample_index.tolist() == [1, 1, 0, 0, 0, 0, 0]
    assert selected.positions[:, 0].tolist() == [300, 303, 200, 203, 200, 203, 200]
    assert selected.channels["x"].equal(-selected.positions[:, :1])


def test_to_dense_unequal_sizes(batch):
    with pytest.raises(PointLensError, match=r"different point counts: \[2, 3\]"):
        batch.to_dense()
