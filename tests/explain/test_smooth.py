import numpy as np
import pytest

from point_geometry import read_shape
from tests.commands import run_smooth


def test_write_levels(tmp_path, shapes):
    cloud = shapes.points[0].astype(float) * 10 + 5e6
    np.save(tmp_path / "scan.npy", cloud)
    arguments = tmp_path / "scan.npy", "--out", tmp_path / "out", "--num_points", 256
    run_smooth(*arguments)
    levels = np.load(tmp_path / "out" / "levels.npy")
    assert np.array_equal(levels[0], cloud) and np.abs(levels[10] - cloud).max() > 1
    assert np.array_equal(read_shape(tmp_path / "out" / "level_10.ply").vertices, levels[10])
    assert (tmp_path / "out" / "levels.png").stat().st_size > 10_000
    with pytest.raises(SystemExit, match="already contains levels"):
        run_smooth(*arguments)
