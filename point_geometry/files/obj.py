"""OBJ meshes. Parsed here: trimesh splits vertices by material and misplaces relative indices."""

import io
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from point_geometry.cloud import NORMAL
from point_geometry.files.ascii_rows import ENCODING_ERROR, iterate_rows, open_text, read_point_rows
from point_geometry.files.channels import convert_channel
from point_geometry.files.contents import Contents
from point_geometry.files.fields import COLOUR_FIELDS
from point_geometry.files.triangles import sum_by_row, triangulate_in_order
from point_geometry.limits import require_row_limit
from point_geometry.validation import require_valid_indices
from pointlens.utils.errors import require

_FACE = ("f ", "f\t")


def read_obj(path: Path, channels: Sequence[str]) -> Contents:
    require_row_limit(path, b"\nv ")
    vertex_rows: list[str] = []
    normal_rows: list[str] = []
    corners, sizes, normal_references = array("q"), array("q"), array("q")
    row = ""
    with open_text(path) as file:
        require("\0" not in file.read(8), ENCODING_ERROR)
        file.seek(0)
        for row in _join_continued_rows(iterate_rows(file)):
            if row.startswith(("v ", "v\t")):
                vertex_rows.append(row[2:])
            elif row.startswith(_FACE):
                cells = row.split()[1:]
                indices = _resolve_indices(
                    [cell.partition("/")[0] for cell in cells], len(vertex_rows)
                )
                corners.extend(indices)
                sizes.append(len(indices))
                if NORMAL in channels:
                    normal_references.extend(
                        _parse_normal_references(indices, cells, len(normal_rows))
                    )
            elif row.startswith(("vn ", "vn\t")) and (NORMAL in channels or not normal_rows):
                normal_rows.append(row[3:])
    # Exporters write an edge as a face of two corners, but they finish its line.
    if row.startswith(_FACE) and sizes[-1] < 3:
        require(_has_final_newline(path), f"The file is truncated at the face {row!r:.80}.")
    has_colours = bool(vertex_rows) and len(vertex_rows[0].split()) == 6
    names = [*"xyz", *(COLOUR_FIELDS if has_colours else [])]
    cloud = read_point_rows(vertex_rows, len(vertex_rows), names, channels, exact=False)
    faces = triangulate_in_order(cloud.vertices, np.asarray(corners), np.asarray(sizes))
    fields = dict(cloud.fields)
    if normal_rows and NORMAL in channels:
        references = np.asarray(normal_references).reshape(-1, 2)
        fields[NORMAL] = _average_normals(normal_rows, references, len(vertex_rows))
    return replace(cloud, faces=faces, names=names + [NORMAL] * bool(normal_rows), fields=fields)


def _resolve_indices(cells: list[str], count: int) -> list[int]:
    """Convert 1-based indices, and negative ones relative to `count`, to 0-based indices."""
    return [index - 1 if index >= 0 else count + index for index in map(int, cells)]


def _parse_normal_references(vertices: list[int], cells: list[str], count: int) -> Iterator[int]:
    """Yield the vertex index and the normal index of each face corner that has a normal."""
    for vertex, cell in zip(vertices, cells, strict=True):
        if normal := "".join(cell.split("/")[2:3]):
            yield from (vertex, *_resolve_indices([normal], count))


def _average_normals(rows: list[str], references: np.ndarray, count: int) -> np.ndarray:
    """Sum the normals that faces assign to each vertex. Without faces, pair them in order."""
    normals = read_point_rows(rows, len(rows), "xyz", (), exact=False).vertices
    if not len(references) and len(normals) == count:
        return normals
    vertices, normal_indices = references.T
    require_valid_indices(vertices, count)
    require(
        ((normal_indices >= 0) & (normal_indices < len(normals))).all(),
        "A face refers to a missing normal.",
    )
    return sum_by_row(vertices, convert_channel(NORMAL, normals)[normal_indices], count)


def _join_continued_rows(rows: Iterable[str]) -> Iterator[str]:
    start = ""
    for row in rows:
        if row.endswith("\\"):
            start += row[:-1] + " "
        else:
            yield start + row
            start = ""


def _has_final_newline(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-1, io.SEEK_END)
        return file.read() in b"\r\n"
