"""LAS and LAZ scans, through laspy."""

import contextlib
import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from point_geometry.files.contents import Contents
from point_geometry.files.fields import INTENSITY, find_required_fields
from point_geometry.limits import require_declared_count, require_within_limits
from point_geometry.validation import DEGREES_ERROR, is_in_degree_range
from pointlens.utils.errors import PointLensError, require

_CHUNK_POINTS = 2**19
_LAS_HEADER_START = struct.Struct("<4s92xII")
_LAS_RECORD_HEADER_BYTES = 54
_LASZIP_RECORD = struct.Struct("<H10xI")  # the compressor and the points in a chunk
_UNCHUNKED = 1
# GeoTIFF keys: the model type, the projected and vertical systems, and units by `is_vertical`.
_MODEL_TYPE_KEY, _CRS_KEYS, _UNIT_KEYS = 1024, (3072, 4096), {False: 3076, True: 4099}
_GEOGRAPHIC = 2
_GEOGRAPHIC_WKT = re.compile(r'\s*(COMP\w+\["[^"]*",\s*)?GEOG')
_DECOMPRESS_HINT = "Decompress it with LASzip or PDAL."


def read_las(path: Path, channels: Sequence[str]) -> Contents:
    import laspy
    from laspy.vlrs.known import WktCoordinateSystemVlr

    _validate_header(path)
    with laspy.open(path, read_evlrs=False, laz_backend=laspy.LazBackend.Lazrs) as reader:
        header = reader.header
        require_within_limits(header.point_count)
        if header.are_points_compressed:
            _require_known_compressor(header)
            _validate_chunk_table(path, header.offset_to_point_data)
        else:
            data_bytes = max(path.stat().st_size - header.offset_to_point_data, 0)
            stored = min(data_bytes // header.point_format.size, header.point_count)
            require_declared_count(stored, header.point_count, "points")
        try:
            cloud = _read_points(reader, channels)
        except BaseException as error:  # a panic in lazrs is no Exception, and cannot be imported
            if type(error).__name__ != "PanicException":
                raise
            raise PointLensError(
                f"Its compressed points cannot be read ({error}). {_DECOMPRESS_HINT}"
            ) from error
        _read_extended_records(reader, path)
    records = [*header.vlrs, *(header.evlrs or ())]
    keys = {key.id: key.value_offset for r in records for key in getattr(r, "geo_keys", ())}
    wkt = next((r.string for r in records if isinstance(r, WktCoordinateSystemVlr)), "")
    if keys.get(_MODEL_TYPE_KEY) == _GEOGRAPHIC or _GEOGRAPHIC_WKT.match(wkt):
        # Projected files sometimes keep the record of their source's coordinate system.
        require(not is_in_degree_range(cloud.vertices), DEGREES_ERROR)
    elif keys or wkt:
        is_wkt = header.global_encoding.wkt
        cloud.vertices[:] *= _get_metres_per_unit({} if wkt and is_wkt else keys, wkt)
    # The specification fills the mandatory intensity with zeros if it was not recorded.
    require(cloud.fields.get(INTENSITY, np.ones(1)).any(), "Its intensity is empty: all are 0.")
    return cloud


def _read_points(reader: Any, channels: Sequence[str]) -> Contents:
    vertices = np.empty((reader.header.point_count, 3))
    names = [
        name for name in reader.header.point_format.dimension_names if name not in ("X", "Y", "Z")
    ]
    blocks: dict[str, list[np.ndarray]] = {
        name: [] for name in find_required_fields(channels, names)
    }
    read_count = 0
    for points in reader.chunk_iterator(_CHUNK_POINTS):
        rows = slice(read_count, read_count + len(points))
        vertices[rows] = np.stack([points.x, points.y, points.z], axis=1)
        vertices[rows][np.asarray(points.withheld, bool)] = np.nan
        for name, stored in blocks.items():
            stored.append(np.array(points[name]))
        read_count += len(points)
    require_declared_count(read_count, len(vertices), "points")
    fields = {name: np.concatenate(stored) for name, stored in blocks.items() if stored}
    return Contents(vertices, None, names, fields)


def _read_extended_records(reader: Any, path: Path) -> None:
    """Read the records after the points, where LAS 1.4 may keep the coordinate system."""
    header = reader.header
    if header.number_of_evlrs:
        end = header.start_of_first_evlr + header.number_of_evlrs * _LAS_RECORD_HEADER_BYTES
        require(end <= path.stat().st_size, "The file is truncated or its header is damaged.")
        reader.read_evlrs()


def _get_metres_per_unit(keys: dict[int, int], wkt: str) -> list[float]:
    """Return the scale of x, y and z. If only one direction declares a unit, all axes use it."""
    import pyproj

    scales = {}
    for definition in wkt, *(f"EPSG:{keys[key]}" for key in _CRS_KEYS if key in keys):
        with contextlib.suppress(pyproj.exceptions.CRSError):  # absent or user-defined
            for axis in pyproj.CRS(definition).axis_info:
                scales[axis.direction in ("up", "down")] = axis.unit_conversion_factor
    units = pyproj.get_units_map("EPSG", "linear").values()
    factors = {int(unit.code): unit.conv_factor for unit in units}
    for is_vertical, key in _UNIT_KEYS.items():
        if keys.get(key) in factors:
            scales[is_vertical] = factors[keys[key]]
    horizontal = scales.get(False, scales.get(True, 1.0))
    return [horizontal, horizontal, scales.get(True, horizontal)]


def _require_known_compressor(header: Any) -> None:
    """Reject LASzip 1 data: lazrs panics, and prints a backtrace even if the panic is caught."""
    for record in header.vlrs.get("LasZipVlr"):
        require(
            _LASZIP_RECORD.unpack_from(record.record_data) != (_UNCHUNKED, 0),
            f"It was written by the compressor of LASzip 1, which is not read. {_DECOMPRESS_HINT}",
        )


def _validate_header(path: Path) -> None:
    """Reject impossible record counts, over which laspy would iterate for hours."""
    with path.open("rb") as file:
        magic, data_offset, records = _LAS_HEADER_START.unpack(file.read(_LAS_HEADER_START.size))
    require(magic == b"LASF", "It does not start as a LAS file does.")
    require(
        records * _LAS_RECORD_HEADER_BYTES <= data_offset <= path.stat().st_size,
        "The file is truncated or its header is damaged.",
    )


def _validate_chunk_table(path: Path, data_offset: int) -> None:
    """Reject impossible chunk counts, whose allocation makes lazrs abort the process."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(data_offset)
        table_offset = int.from_bytes(file.read(8), "little", signed=True)
        if data_offset < table_offset < size:
            file.seek(table_offset + 4)
            chunks = int.from_bytes(file.read(4), "little")
            require(chunks <= size, "The file is damaged: its table of chunks is impossibly long.")
