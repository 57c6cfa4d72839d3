"""PCD clouds. The header is parsed here, as pypcd4 refuses or misreads many that PCL accepts."""

import io
import math
import struct
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from point_geometry import limits
from point_geometry.files.ascii_rows import ENCODING_ERROR, iterate_rows, open_text, read_point_rows
from point_geometry.files.contents import Contents, build_contents
from pointlens.utils.errors import PointLensError, require

_MAX_HEADER_ROWS = 16
_MAX_COLUMNS = 2**16
_COMPRESSED_SIZES = struct.Struct("<II")


class _Header(NamedTuple):
    names: list[str]  # of each column; empty for padding and for the columns of a descriptor
    types: list[np.dtype]
    points: int
    encoding: str


def read_pcd(path: Path, channels: Sequence[str]) -> Contents:
    with open_text(path) as file:
        header = _read_header(file)
        if header.encoding == "ascii":
            return read_point_rows(file, header.points, header.names, channels, types=header.types)
    record = np.dtype([("", dtype) for dtype in header.types])
    limits.require_loadable_size(header.points * record.itemsize)
    with path.open("rb") as binary:
        next(line for line in binary if line.lstrip().upper().startswith(b"DATA"))
        if header.encoding == "binary":
            records = np.fromfile(binary, record, header.points)
        else:
            records = _decompress(binary, header, record)
    limits.require_declared_count(len(records), header.points, "points")
    return build_contents(header.names, lambda index: records[f"f{index}"], channels)


def _read_header(file: IO[str]) -> _Header:
    rows: dict[str, list[str]] = {}
    for row in islice(iterate_rows(file), _MAX_HEADER_ROWS):
        require(rows or "\0" not in row, ENCODING_ERROR)
        key, *values = row.split()
        rows[key.upper()] = values
        if "DATA" in rows:
            break
    else:
        raise PointLensError("The file is truncated or not PCD: it has no DATA row.")
    encoding = "".join(rows["DATA"]).lower()
    require(encoding.startswith(("ascii", "binary")), f"Its DATA is of no known kind: {encoding}.")
    # Before version 0.7 most rows were optional, and FIELDS could be called COLUMNS.
    fields = rows.get("FIELDS") or rows["COLUMNS"]
    sizes, kinds, counts = (
        rows.get(key, [default] * len(fields))
        for key, default in [("SIZE", "4"), ("TYPE", "F"), ("COUNT", "1")]
    )
    require(
        len(fields) == len(sizes) == len(kinds) == len(counts)
        and sum(abs(int(count)) for count in counts) <= _MAX_COLUMNS,
        "The header is damaged: its FIELDS, SIZE, TYPE and COUNT do not match.",
    )
    names, types = [], []
    for name, size, kind, count in zip(fields, sizes, kinds, map(int, counts), strict=True):
        names += [name if count == 1 and name != "_" else ""] * count
        types += [np.dtype(f"<{kind.lower()}{size}")] * count
    require(all(dtype.kind in "fiu" for dtype in types), "The header has an unknown TYPE.")
    grid = rows.get("POINTS") or [*rows["WIDTH"], *rows.get("HEIGHT", [])]
    points = math.prod(map(int, grid))
    limits.require_within_limits(points)
    require(points, "The shape is empty: it has no points.")
    return _Header(names, types, points, encoding)


def _decompress(file: IO[bytes], header: _Header, record: np.dtype) -> np.ndarray:
    """Decompress with pypcd4, under a version 0.7 header."""
    from pypcd4 import MetaData, PointCloud

    data = file.read()
    _, size = _COMPRESSED_SIZES.unpack_from(data)
    limits.require_declared_count(size // record.itemsize, header.points, "points")
    metadata = MetaData.model_validate(
        {
            "fields": record.names,
            "size": [dtype.itemsize for dtype in header.types],
            "type": [dtype.kind.upper() for dtype in header.types],
            "count": [1] * len(header.types),
            "points": header.points,
            "width": header.points,
            "data": "binary_compressed",
        }
    )
    content: Any = io.BytesIO(metadata.compose_header().encode() + data)
    return PointCloud.from_fileobj(content).pc_data
