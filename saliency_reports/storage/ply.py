"""Binary PLY files."""

from pathlib import Path

import numpy as np

from pointlens.utils.atomic import write_atomically


def write_ply(
    path: Path,
    vertices: np.ndarray,
    faces: np.ndarray | None = None,
    colours: np.ndarray | None = None,
    comment: str = "",
) -> None:
    """Write `(V, 3)` vertices, with optional `(F, 3)` faces and `(V, 3)` uint8 colours.

    Float64 vertices stay float64: at survey coordinates, float32 steps are decimetres.
    """
    kind, dtype = ("float", "<f4") if vertices.dtype == np.float32 else ("double", "<f8")
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"]
    header[2:2] = [f"comment {comment.encode('unicode_escape').decode()}"] * bool(comment)
    header += [f"property {kind} {axis}" for axis in "xyz"]
    rows = np.empty(len(vertices), [("xyz", dtype, 3), ("rgb", "u1", 0 if colours is None else 3)])
    rows["xyz"] = vertices
    blocks = [rows]
    if colours is not None:
        header += [f"property uchar {channel}" for channel in ("red", "green", "blue")]
        rows["rgb"] = colours
    if faces is not None:
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        triangles = np.empty(len(faces), [("corners", "u1"), ("vertices", "<i4", 3)])
        triangles["corners"], triangles["vertices"] = 3, faces
        blocks.append(triangles)
    with write_atomically(path) as file:
        file.write("\n".join([*header, "end_header", ""]).encode())
        file.writelines(block.view(np.uint8).data for block in blocks)
