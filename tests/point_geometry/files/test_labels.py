import math

import numpy as np
import pytest

from point_geometry.boxes import Box, compute_box_distances
from point_geometry.files.labels import find_label_file, read_boxes, read_point_labels
from pointlens import PointLensError

KITTI_ROWS = """Car 0 0 0 1 2 3 4 1.5 1.8 4.0 2.0 1.7 10.0 0.0
DontCare -1 -1 -10 1 2 3 4 -1 -1 -1 -1000 -1000 -1000 -10
"""
CALIBRATION = "R0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 -0.3\n"


def write_file(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def test_kitti_camera_frame(tmp_path):
    path = write_file(tmp_path / "label_2" / "7.txt", KITTI_ROWS)
    with pytest.raises(PointLensError, match="calib"):
        read_boxes(path)
    write_file(tmp_path / "calib" / "7.txt", CALIBRATION)
    (box,) = read_boxes(find_label_file(tmp_path, "7", (".txt",)))
    assert box.label == "Car"
    assert box.to_array() == pytest.approx([10.3, -2, -0.95, 4, 1.8, 1.5, -math.pi / 2])


def test_kitti_boxes_hold_points(shared):
    root = shared / "data" / "kitti"
    points = np.fromfile(root / "velodyne" / "000000.bin", np.float32).reshape(-1, 4)[:, :3]
    (box,) = read_boxes(root / "label_2" / "000000.txt")
    assert (compute_box_distances(points, box.to_array()) == 0).sum() > 300


def test_plain_boxes(tmp_path):
    path = write_file(tmp_path / "a.txt", "# x y z\n1 2 3 4 5 6 0.5 car\n\n1,2,3,4,5,6,0\n")
    assert read_boxes(path) == [Box((1, 2, 3), (4, 5, 6), 0.5, "car"), Box((1, 2, 3), (4, 5, 6))]


@pytest.mark.parametrize("row", ["1 2 3", "1 2 3 4 5 x 0", "1 2 3 4 5 -6 0"])
def test_invalid_row_names_line(tmp_path, row):
    with pytest.raises(PointLensError, match=r"a\.txt, line 2"):
        read_boxes(write_file(tmp_path / "a.txt", f"\n{row}"))


def test_missing_file(tmp_path):
    with pytest.raises(PointLensError, match=r"no 7\.txt"):
        find_label_file(tmp_path, "7", (".txt",))


def test_point_labels_drop_instance(tmp_path):
    np.array([3 + (9 << 16), 1], "<u4").tofile(tmp_path / "a.label")
    assert read_point_labels(tmp_path / "a.label").tolist() == [3, 1]
