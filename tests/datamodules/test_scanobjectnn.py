import numpy as np
import pytest

from datamodules import ScanObjectNN
from point_geometry import normalise
from pointlens.utils.errors import PointLensError

MASK = np.resize([-1.0, 2.0, 3.0], (2, 32))


@pytest.mark.parametrize(
    ("variant", "ending"), [("OBJ_BG", ""), ("PB_T50_RS", "_augmentedrot_scale75")]
)
def test_read_clouds_and_masks(tmp_path, write_hdf5, rebuild, variant, ending):
    directory = tmp_path / "main_split"
    write_hdf5(directory / f"training_objectdataset{ending}.h5", [1, 2], mask=MASK)
    clouds = write_hdf5(directory / f"test_objectdataset{ending}.h5", [4, 14], mask=MASK)
    data = rebuild(ScanObjectNN(tmp_path, variant, num_points=16))
    test = data.split("test")
    assert test.names == ("chair_test_0000", "toilet_test_0001")
    assert np.array_equal(test.points, normalise(clouds[:, :16]))
    assert np.array_equal(test.parts, MASK[:, :16])
    assert data.split("train").labels.tolist() == [1, 2]


def test_missing_dataset(tmp_path):
    with pytest.raises(PointLensError, match=r"no directory .*typo"):
        ScanObjectNN(tmp_path / "typo").split("test")
    with pytest.raises(PointLensError, match=r"has no test_objectdataset.*main_split"):
        ScanObjectNN(tmp_path).split("test")
