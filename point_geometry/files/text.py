"""Delimited text tables: XYZ, TXT, CSV, PTS and ASC."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np

from point_geometry import limits
from point_geometry.files.ascii_rows import ENCODING_ERROR, make_row_dtype, open_text
from point_geometry.files.contents import Contents
from point_geometry.files.text_cells import has_data, parse_count_line, parse_number, split_cells
from point_geometry.files.text_columns import Table, find_table
from pointlens.utils.errors import PointLensError, require

_HEAD_LINES = 2000
_CHUNK_LINES = 2**14


def read_text(path: Path, channels: Sequence[str]) -> Contents:
    limits.require_row_limit(path, b"\n", extra_rows=_HEAD_LINES)
    with open_text(path) as file:
        head = list(islice(file, _HEAD_LINES))
        require("\0" not in "".join(head[:2]), ENCODING_ERROR)
        is_raster = "".join(head[:1]).lower().split()[:1] == ["ncols"]
        require(not is_raster, "It is an ESRI grid of heights, not points. Convert it to XYZ.")
        table = find_table(head, channels)
        counts = [n for line in head[: table.start] if (n := parse_count_line(line)) is not None][
            -1:
        ]
        limits.require_within_limits(sum(counts))
        lines, blocks, line_number = chain(head[table.start :], file), [], table.start + 1
        while block := list(islice(lines, _CHUNK_LINES)):
            points = _read_with_numpy(block, table)
            if points is None:
                points = np.array(list(_read_by_line(block, line_number, table, counts)))
            blocks.append(points.reshape(-1, len(table.columns)))
            line_number += len(block)
    if counts:
        limits.require_declared_count(sum(map(len, blocks)), sum(counts), "points")
    vertices, extra_columns = np.hsplit(np.concatenate(blocks), [3])
    if not table.names:
        return Contents(vertices, columns=extra_columns)
    loaded = [table.names[column] for column in table.columns[3:]]
    return Contents(vertices, None, table.names, dict(zip(loaded, extra_columns.T, strict=True)))


def _read_with_numpy(lines: list[str], table: Table) -> np.ndarray | None:
    """Parse all the lines with NumPy. Returns None if any needs `_read_by_line`."""
    text = "".join(lines)
    if "#" in text or "//" in text or text.count('"') % 2:  # an open quote would swallow lines
        return None
    if table.decimal_comma:  # swap the marks, so that a stray dot fails to parse
        lines = text.translate(str.maketrans(",.", ".,")).split("\n")
    record = make_row_dtype(table.width, table.columns)
    with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
        records = np.loadtxt(lines, record, None, table.delimiter, quotechar='"', ndmin=1)
        return np.stack([records[str(column)] for column in table.columns], axis=1)
    return None


def _read_by_line(lines: list[str], first: int, table: Table, counts: list[int]) -> Iterator[list]:
    """Yield the points. The count lines of further scans in a PTS file are added to `counts`."""
    for line_number, line in enumerate(lines, first):
        if counts and has_data(line) and (count := parse_count_line(line)) is not None:
            counts.append(count)
        elif has_data(line):
            cells = split_cells(line, table.delimiter)
            # A whole, delimited row may leave off its empty last cells.
            min_cells = (
                max(table.columns[:3]) + 1 if table.delimiter and line[-1] == "\n" else table.width
            )
            try:
                require(
                    len(cells) >= min_cells and not any(cells[table.width :]),
                    f"expected {table.width} columns, as in the other rows, but found "
                    f"{len(cells)}. The file is truncated or its rows are uneven.",
                )
                cells += [""] * (table.width - len(cells))
                yield [parse_number(cells[column], table.decimal_comma) for column in table.columns]
            except PointLensError as error:
                raise PointLensError(f"Line {line_number}, {line.strip()!r:.80}: {error}") from None
