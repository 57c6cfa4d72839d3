"""PLY meshes and clouds, as text or binary."""

import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from point_geometry import limits
from point_geometry.files import ascii_rows
from point_geometry.files.contents import Contents, build_contents, find_xyz_columns
from point_geometry.files.triangles import triangulate
from pointlens.utils.errors import PointLensError, require

_FACE_INDEX_PROPERTIES = ("vertex_indices", "vertex_index")
_MAX_HEADER_LINES = 10_000  # lines
# These codes have one size on every platform, in struct and in NumPy. `l` and `L` do not.
_TYPE_NAMES = {
    "b": "char int8 byte",
    "B": "uchar uint8 ubyte",
    "h": "short int16",
    "H": "ushort uint16",
    "i": "int int32",
    "I": "uint uint32",
    "q": "long int64",
    "Q": "ulong uint64",
    "e": "half float16",
    "f": "float float32",
    "d": "double float64",
}
_CODES = {name: code for code, names in _TYPE_NAMES.items() for name in names.split()}


@dataclass
class Element:
    """A PLY element, such as `vertex` or `face`."""

    count: int = 0
    names: list[str] = field(default_factory=list)
    types: list[list[str]] = field(default_factory=list)
    """For each property its type, or for a list the types of its length and its items."""

    @property
    def scalars(self) -> list[str]:
        """The names of the properties that are not lists."""
        return [name for name, types in zip(self.names, self.types, strict=True) if len(types) == 1]

    @property
    def scalar_codes(self) -> list[str]:
        """The `get_type_code` of each of `scalars`."""
        return [get_type_code(types[0]) for types in self.types if len(types) == 1]


def get_type_code(name: str) -> str:
    """Return the struct and NumPy code of the PLY type `name`."""
    require(name in _CODES, f"The header has the unknown type {name!r:.40}.")
    return _CODES[name]


def read_header(lines: Iterable[str]) -> tuple[str, dict[str, Element]]:
    """Consume the header and return the encoding and the elements in order."""
    rows = ascii_rows.iterate_rows(lines)
    first = next(rows, "")
    require("\0" not in first, ascii_rows.ENCODING_ERROR)
    require(first.lower() == "ply", f"Expected a PLY header, but it starts {first!r:.60}.")
    encoding, elements, element = "", {}, Element()
    for row in islice(rows, _MAX_HEADER_LINES):
        match row.split():
            case ["format", declared, *_]:
                encoding = declared
            case ["element", name, count]:
                element = elements[name] = Element(int(count))
            case ["property", "list", *types, name] | ["property", *types, name]:
                element.names.append(name)
                element.types.append(types)
            case ["end_header"]:
                return encoding, elements
    raise PointLensError("The file is truncated: its header has no end_header.")


def read_ply(path: Path, channels: Sequence[str]) -> Contents:
    with ascii_rows.open_text(path) as file:
        encoding, elements = read_header(file)
        vertex, face = (elements.get(name, Element()) for name in ("vertex", "face"))
        limits.require_within_limits(vertex.count, face.count)
        require(vertex.count, "The shape is empty: it has no points.")
        require("tristrips" not in elements, "Triangle strips are not read. Save it as triangles.")
        find_xyz_columns(vertex.scalars)
        if encoding == "ascii":
            return _read_text(file, elements, channels)
    with path.open("rb") as binary_file:
        next(line for line in binary_file if line.strip() == b"end_header")
        byte_order = ">" if "big" in encoding else "<"
        tables = {name: _read_table(binary_file, e, byte_order) for name, e in elements.items()}
        is_end = not binary_file.read(16).strip()
    require(is_end, "The header is wrong: more data follows than it declares.")
    names = vertex.scalars
    cloud = build_contents(names, lambda index: tables["vertex"][names[index]], channels)
    if not face.count:
        return cloud
    key = next((name for name in face.names if name in _FACE_INDEX_PROPERTIES), None)
    require(key, f"Its faces have no vertex_indices, only: {', '.join(face.names):.200}.")
    return replace(cloud, faces=triangulate(cloud.vertices, tables["face"][key or ""]))


def _read_text(
    lines: Iterable[str], elements: dict[str, Element], channels: Sequence[str]
) -> Contents:
    rows = ascii_rows.iterate_rows(lines)
    face_rows = []
    for name, element in elements.items():
        if name == "vertex":
            vertex_rows: Iterator[str] = islice(rows, element.count)
            if element.scalars != element.names:
                vertex_rows = (_drop_list_cells(row, element) for row in vertex_rows)
            types = element.scalar_codes if channels else []
            cloud = ascii_rows.read_point_rows(
                vertex_rows, element.count, element.scalars, channels, types=types
            )
        elif name == "face" and element.count:
            require(
                element.names and element.names[0] in _FACE_INDEX_PROPERTIES,
                "Its faces do not start with vertex_indices. Save it as binary PLY.",
            )
            face_rows = list(islice(rows, element.count))
        else:
            skipped = sum(1 for _ in islice(rows, element.count))
            limits.require_declared_count(skipped, element.count, f"{name} rows")
    faces = ascii_rows.read_face_rows(
        iter(face_rows), elements.get("face", Element()).count, cloud.vertices
    )
    ascii_rows.require_end_of_rows(rows)
    return replace(cloud, faces=faces)


def _drop_list_cells(row: str, element: Element) -> str:
    cells, kept, position = row.split(), [], 0
    for types in element.types:
        if len(types) == 1:
            kept += cells[position : position + 1]
        elif position < len(cells):
            position += int(cells[position])
        position += 1
    require(position == len(cells), f"the row {row!r:.80} does not fit the header")
    return " ".join(kept)


def _read_table(file: IO[bytes], element: Element, byte_order: str) -> dict[str, Any]:
    """Read a binary element by property: in one call if its lists have constant lengths."""
    if not element.count or not element.names:
        return {}
    start = file.tell()
    codes = [[byte_order + get_type_code(name) for name in types] for types in element.types]
    layout: list[Any] = []
    lengths = {}
    for name, (*length, item), first in zip(
        element.names, codes, _read_record(file, codes), strict=True
    ):
        if length:
            lengths[f"{name} length"] = len(first)
            layout.append((f"{name} length", length[0]))
        layout.append((name, item, (len(first),) if length else ()))
    file.seek(start)
    available = (os.fstat(file.fileno()).st_size - start) // np.dtype(layout).itemsize
    records = np.fromfile(file, layout, min(element.count, available))
    if not lengths:
        limits.require_declared_count(len(records), element.count, "rows")
    if len(records) == element.count and all((records[k] == n).all() for k, n in lengths.items()):
        return {name: records[name] for name in element.names}
    file.seek(start)
    columns = zip(*(_read_record(file, codes) for _ in range(element.count)), strict=True)
    return {
        name: column if length else np.array(column, item)[:, 0]
        for name, (*length, item), column in zip(element.names, codes, columns, strict=True)
    }


def _read_record(file: IO[bytes], codes: list[list[str]]) -> list[tuple]:
    def unpack(count: int, code: str) -> tuple:
        record = struct.Struct(f"{code[0]}{count}{code[1]}")
        limits.require_loadable_size(record.size)
        data = file.read(record.size)
        require(len(data) == record.size, "The file is truncated.")
        return record.unpack(data)

    return [unpack(unpack(1, length[0])[0] if length else 1, item) for *length, item in codes]
