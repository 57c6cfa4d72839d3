"""ASCII point and face rows with a declared count.

Parsed with NumPy, as trimesh and pypcd4 round to float32 and accept truncated files.
"""

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import DTypeLike

from point_geometry.files.contents import Contents, build_contents, find_xyz_columns
from point_geometry.files.fields import find_required_fields
from point_geometry.files.triangles import triangulate
from point_geometry.limits import require_declared_count
from pointlens.utils.errors import PointLensError, require

ENCODING_ERROR = "It is not UTF-8 text. Save it as UTF-8."


def open_text(path: Path) -> TextIO:
    """Open `path` as UTF-8, replacing invalid bytes, which occur in titles and comments."""
    return path.open(encoding="utf-8-sig", errors="replace")


def iterate_rows(lines: Iterable[str]) -> Iterator[str]:
    """Yield the non-empty lines, without `#` comments."""
    return (row for line in lines if (row := line.partition("#")[0].strip()))


def make_row_dtype(width: int, columns: Sequence[int]) -> np.dtype:
    """Return a record dtype of `width` cells, of which only `columns` are parsed as numbers."""
    return np.dtype([(str(i), "f8" if i in columns else "U1") for i in range(width)])


def read_point_rows(
    rows: Iterable[str],
    count: int,
    names: Sequence[str],
    channels: Sequence[str],
    *,
    types: Sequence[DTypeLike] = (),
    exact: bool = True,
) -> Contents:
    """Read `count` rows with columns `names`. `exact=False` allows other trailing columns."""
    axes = find_xyz_columns(names)
    columns = axes + [names.index(name) for name in find_required_fields(channels, names)]
    width = len(names) if exact else max(columns) + 1
    try:
        with warnings.catch_warnings(action="ignore"):  # empty input is checked below
            used_columns = None if exact else range(width)
            records = np.loadtxt(
                rows, make_row_dtype(width, columns), usecols=used_columns, ndmin=1
            )
    except ValueError as error:
        cause = str(error).partition(";")[0].rstrip(".")
        raise PointLensError(f"The file is truncated or has a damaged point: {cause}.") from error
    require_declared_count(len(records), count, "points")

    def get_column(index: int) -> np.ndarray:
        values = records[str(index)]
        if index in axes or not types:
            return values
        # The declared type determines colour scaling and packing, if the values fit it.
        typed = values.astype(types[index])
        return typed if np.allclose(typed, values, atol=0) else values

    return build_contents(names, get_column, channels)


def read_face_rows(rows: Iterator[str], count: int, vertices: np.ndarray) -> np.ndarray | None:
    """Triangulate the next `count` rows, each a vertex count followed by vertex indices."""
    face_rows = list(islice(rows, count))
    require_declared_count(len(face_rows), count, "faces")
    if not face_rows:
        return None
    with contextlib.suppress(ValueError):  # fast path for pure triangle meshes
        table = np.loadtxt(face_rows, np.int64, usecols=range(4), ndmin=2)
        if (table[:, 0] == 3).all():
            return table[:, 1:]
    polygons = []
    for row in face_rows:
        corners, *cells = row.split()
        if len(cells) < int(corners):
            raise PointLensError(f"The file is truncated at the face {row!r:.80}.")
        polygons.append([int(cell) for cell in cells[: int(corners)]])
    return triangulate(vertices, polygons)


def require_end_of_rows(rows: Iterator[str]) -> None:
    """Reject extra rows: with a wrong count, vertices may have been parsed as faces."""
    require(next(rows, None) is None, "The header is wrong: more rows follow than it declares.")
