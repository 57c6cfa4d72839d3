"""E57 scans, through pye57."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from point_geometry.files.contents import Contents
from point_geometry.files.fields import (
    COLOUR_FIELDS,
    INTENSITY,
    NORMAL_FIELDS,
    find_required_fields,
)
from point_geometry.files.triangles import join_meshes
from point_geometry.limits import require_declared_count, require_within_limits
from point_geometry.validation import find_empty_pixels
from pointlens.utils.errors import PointLensError

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ", "cartesianInvalidState")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation", "sphericalInvalidState")
_INVALID_FLAGS = dict.fromkeys(COLOUR_FIELDS, "isColorInvalid") | {INTENSITY: "isIntensityInvalid"}
_FIELD_NAMES = {
    **{f"color{name.title()}": name for name in COLOUR_FIELDS},
    **{f"nor:normal{name[1].upper()}": name for name in NORMAL_FIELDS},
}


def read_e57(path: Path, channels: Sequence[str]) -> Contents:
    try:
        import pye57
    except ImportError as error:
        raise PointLensError(
            "E57 files need pye57. Install it with `pip install pye57`."
        ) from error

    with pye57.E57(str(path)) as file:
        scans = [file.get_header(index) for index in range(file.scan_count)]
        require_within_limits(sum(scan.point_count for scan in scans))
        return join_meshes([_read_scan(file, scan, channels) for scan in scans if scan.point_count])


def _read_scan(file: Any, scan: Any, channels: Sequence[str]) -> Contents:
    from pye57.utils import convert_spherical_to_cartesian

    is_cartesian = _CARTESIAN[0] in scan.point_fields
    *axes, invalid = _CARTESIAN if is_cartesian else _SPHERICAL
    stored = {_FIELD_NAMES.get(name, name): name for name in scan.point_fields if name not in axes}
    required = find_required_fields(channels, list(stored))
    flags = {invalid, *_INVALID_FLAGS.values()} & stored.keys()
    values = _read_fields(file, scan, {*axes, *flags, *(stored[name] for name in required)})
    points = np.stack([values[axis] for axis in axes], axis=1)
    if not is_cartesian:
        points = convert_spherical_to_cartesian(points)
    if invalid in values:
        points[values[invalid] != 0] = np.nan
    points[find_empty_pixels(points)] = np.nan  # before the pose moves them off the origin
    rotation = _read_pose(scan, "rotation", "wxyz", (1, 0, 0, 0))
    points = file.to_global(points, rotation, _read_pose(scan, "translation", "xyz", (0, 0, 0)))
    fields = {name: values[stored[name]] for name in required}
    for name in fields:
        if (flag := _INVALID_FLAGS.get(name, "")) in flags:
            fields[name][values[flag] != 0] = np.nan
    if fields.keys() >= set(COLOUR_FIELDS):
        fields |= {
            name: _normalise_colour(scan, stored[name], fields[name]) for name in COLOUR_FIELDS
        }
    if fields.keys() >= set(NORMAL_FIELDS):
        normals = np.stack([fields[name] for name in NORMAL_FIELDS], axis=1)
        fields.update(
            zip(NORMAL_FIELDS, file.to_global(normals, rotation, np.zeros(3)).T, strict=True)
        )
    return Contents(points, None, list(stored), fields)


def _normalise_colour(scan: Any, name: str, values: np.ndarray) -> np.ndarray:
    """Scale a colour by the limits that the scan declares, or else by those of its integers."""
    from pye57 import libe57

    if scan.node.isDefined(f"colorLimits/{name}Maximum"):
        nodes = (scan["colorLimits"][name + end] for end in ("Minimum", "Maximum"))
        low, high = (n.scaledValue() if hasattr(n, "scaledValue") else n.value() for n in nodes)
    elif isinstance(
        field := libe57.StructureNode(scan.points.prototype())[name], libe57.IntegerNode
    ):
        low, high = field.minimum(), field.maximum()
    else:
        return values
    return np.clip((values - low) / (high - low), 0, 1) if high > low else values


def _read_fields(file: Any, scan: Any, names: set[str]) -> dict[str, np.ndarray]:
    """Read fields directly: `read_scan` drops invalid rows and most fields, and uses 8-bit RGB."""
    from pye57 import libe57

    values = {name: np.empty(scan.point_count) for name in names}
    buffers = libe57.VectorSourceDestBuffer()
    for name, array in values.items():
        buffers.append(
            libe57.SourceDestBuffer(file.image_file, name, array, len(array), True, True)
        )
    reader = scan.points.reader(buffers)
    read_count = reader.read()
    reader.close()
    require_declared_count(read_count, scan.point_count, "points")
    return values


def _read_pose(scan: Any, kind: str, names: str, default: tuple[int, ...]) -> np.ndarray:
    """Read the pose components by name, since their order depends on the writer."""
    if not scan.node.isDefined(f"pose/{kind}"):
        return np.array(default)
    return np.array([scan["pose"][kind][name].value() for name in names])
