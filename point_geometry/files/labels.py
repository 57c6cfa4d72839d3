"""Ground truth for scans: KITTI labels, plain boxes, and a class for each point."""

import math
import os
from pathlib import Path

import numpy as np

from point_geometry.boxes import Box
from pointlens.utils.errors import PointLensError, require

IGNORED_CLASS = "DontCare"
_PLAIN_COLUMNS, _KITTI_COLUMNS = (7, 8), (15, 16)


def find_label_file(directory: Path, scan_name: str, suffixes: tuple[str, ...]) -> Path:
    """Return the file named after the scan in `directory`, its `label_2` or its `labels`."""
    require(directory.is_dir(), f"labels is {directory}; expected a directory of label files.")
    candidates = [
        directory / subdirectory / f"{scan_name}{suffix}"
        for subdirectory in ("", "label_2", "labels")
        for suffix in suffixes
    ]
    path = next(filter(Path.is_file, candidates), None)
    if path is None:
        raise PointLensError(f"{directory} has no {scan_name}{' or '.join(suffixes)}.")
    return path


def read_boxes(path: str | os.PathLike[str]) -> list[Box]:
    """Read the labelled boxes of one scan, in the scan's frame.

    Args:
        path: A text file with a row for each object: `x y z length width height heading [class]`,
            or KITTI's format, whose calibration is the file of the same name in `../calib`.
    """
    path, boxes, camera_to_scan = Path(path), [], None
    for number, line in enumerate(path.read_text(errors="replace").splitlines(), 1):
        cells = line.partition("#")[0].replace(",", " ").split()
        try:
            if len(cells) in _PLAIN_COLUMNS:
                values = list(map(float, cells[:7]))
                boxes.append(Box(values[:3], values[3:6], values[6], *cells[7:]))
            elif len(cells) not in _KITTI_COLUMNS:
                require(
                    not cells,
                    f"{len(cells)} columns are neither `x y z length width height heading class` "
                    "nor KITTI's 15.",
                )
            elif cells[0] != IGNORED_CLASS:  # an image area, without a box
                if camera_to_scan is None:
                    camera_to_scan = _read_calibration(
                        path.absolute().parents[1] / "calib" / path.name
                    )
                boxes.append(_convert_kitti_row(cells, camera_to_scan))
        except (ValueError, PointLensError) as error:
            raise PointLensError(f"{path}, line {number}: {error}") from error
    return boxes


def read_point_labels(path: Path) -> np.ndarray:
    """Read `(N,)` class indices from `.npy`, `.txt` or SemanticKITTI's `.label`."""
    try:
        if path.suffix == ".label":
            return np.fromfile(path, "<u4") & 0xFFFF  # the high bits hold the instance
        return np.load(path) if path.suffix == ".npy" else np.loadtxt(path, dtype=np.int64)
    except (ValueError, EOFError) as error:
        raise PointLensError(f"{path} does not hold an integer for each point: {error}") from error


def _read_calibration(path: Path) -> np.ndarray:
    """Return the `(4, 4)` transform from KITTI's rectified camera frame to the scan's."""
    require(path.is_file(), f"KITTI labels are in the camera's frame and need {path}.")
    entries = dict(line.partition(":")[::2] for line in path.read_text().splitlines())
    transform = np.eye(4)
    for key in "R0_rect", "Tr_velo_to_cam":
        require(key in entries, f"{path} has no {key}.")
        values, matrix = np.array(entries[key].split(), float).reshape(3, -1), np.eye(4)
        matrix[:3, : values.shape[1]] = values
        transform = transform @ matrix
    return np.linalg.inv(transform)


def _convert_kitti_row(cells: list[str], camera_to_scan: np.ndarray) -> Box:
    height, width, length, x, bottom, z, rotation = map(float, cells[8:15])
    centre = camera_to_scan @ (x, bottom - height / 2, z, 1)  # the camera's y points down
    direction = camera_to_scan @ (math.cos(rotation), 0, -math.sin(rotation), 0)
    heading = math.atan2(direction[1], direction[0])
    return Box(centre[:3], (length, width, height), heading, cells[0])
