"""OFF and STL meshes."""

import io
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from point_geometry.files import ascii_rows
from point_geometry.files.contents import Contents
from point_geometry.files.fields import COLOUR_FIELDS, NORMAL_FIELDS
from point_geometry.files.triangles import join_meshes
from point_geometry.limits import require_declared_count, require_row_limit, require_within_limits
from pointlens.utils.errors import PointLensError, require

# ModelNet fuses the keyword and the counts: "OFF700 664 0".
_OFF_HEADER = re.compile(r"(?:ST)?(C?)(N?)OFF\s*(\d+)\s+(\d+)(?:\s+\d+)?")
_STL_NORMAL = re.compile("normal.*", re.IGNORECASE)
_STL_HEADER_BYTES = 84
_STL_FACE = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attribute", "<u2")])
_PADDING = "\0\x1a \t\r\n"


def read_off(path: Path, channels: Sequence[str]) -> Contents:
    with ascii_rows.open_text(path) as file:
        rows = ascii_rows.iterate_rows(file)
        header = next(rows, "")
        require("\0" not in header, ascii_rows.ENCODING_ERROR)
        if header.endswith("OFF"):
            header += " " + next(rows, "")
        counts = _OFF_HEADER.fullmatch(header)
        if counts is None:
            raise PointLensError(f"Expected OFF and its counts, but it starts {header!r:.60}.")
        has_colours, has_normals = map(bool, counts.group(1, 2))
        names = [*"xyz", *NORMAL_FIELDS * has_normals, *COLOUR_FIELDS * has_colours]
        points, faces = map(int, counts.group(3, 4))
        require_within_limits(points, faces)
        cloud = ascii_rows.read_point_rows(
            islice(rows, points), points, names, channels, exact=False
        )
        mesh = replace(cloud, faces=ascii_rows.read_face_rows(rows, faces, cloud.vertices))
        ascii_rows.require_end_of_rows(rows)
    return mesh


def read_stl(path: Path, channels: Sequence[str]) -> Contents:
    with path.open("rb") as file:
        header = file.read(_STL_HEADER_BYTES)
        face_count = int.from_bytes(header[-4:], "little")
        data_bytes = max(path.stat().st_size - _STL_HEADER_BYTES, 0)
        # Binary files may also start with "solid", but a small face count contains a null byte.
        if b"\0" in header or data_bytes == face_count * _STL_FACE.itemsize:
            stored_count = data_bytes // _STL_FACE.itemsize
            file.seek(face_count * _STL_FACE.itemsize, io.SEEK_CUR)
            # Only padding may follow the declared faces.
            if stored_count < face_count or file.read(2**16).strip(_PADDING.encode()):
                require_declared_count(stored_count, face_count, "faces")
            require_within_limits(3 * face_count, face_count)
            records = np.fromfile(path, _STL_FACE, face_count, offset=_STL_HEADER_BYTES)
            vertices = records["vertices"].reshape(-1, 3)
            return Contents(vertices, np.arange(len(vertices)).reshape(-1, 3))

    from trimesh.exchange.stl import load_stl_ascii

    require_row_limit(path, b"vertex")
    with ascii_rows.open_text(path) as text_file:
        text = text_file.read().rstrip(_PADDING)
    last_row = text.rpartition("\n")[2]
    require("endsolid" in last_row.lower(), "The file is truncated: it has no endsolid.")
    # Normals are unused, and trimesh logs a traceback for values such as 1.#QNAN.
    loaded = load_stl_ascii(io.StringIO(_STL_NORMAL.sub("", text)))
    solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    return join_meshes([Contents(solid["vertices"], solid["faces"]) for solid in solids])
