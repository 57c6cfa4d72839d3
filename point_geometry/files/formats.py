"""Dispatch of shape files to readers by suffix."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from point_geometry.files.arrays import read_npy, read_npz
from point_geometry.files.channels import require_channel_names
from point_geometry.files.contents import Contents
from point_geometry.files.e57 import read_e57
from point_geometry.files.gltf import read_glb, read_gltf
from point_geometry.files.gltf_buffers import list_buffer_files
from point_geometry.files.las import read_las
from point_geometry.files.meshes import read_off, read_stl
from point_geometry.files.obj import read_obj
from point_geometry.files.pcd import read_pcd
from point_geometry.files.ply import read_ply
from point_geometry.files.raw_floats import read_bin
from point_geometry.files.shape_builder import build_shape
from point_geometry.files.text import read_text
from point_geometry.frames import Axis
from point_geometry.limits import require_loadable_size
from point_geometry.shape import Shape
from pointlens.utils.errors import PointLensError, require

_FORMATS: dict[str, tuple[Callable[[Path, Sequence[str]], Contents], Axis | None]] = {
    ".off": (read_off, "z"),
    ".ply": (read_ply, None),
    ".obj": (read_obj, "y"),
    ".stl": (read_stl, "z"),
    ".glb": (read_glb, "y"),
    ".gltf": (read_gltf, "y"),
    ".pcd": (read_pcd, None),
    ".las": (read_las, "z"),
    ".laz": (read_las, "z"),
    ".e57": (read_e57, "z"),
    ".bin": (read_bin, "z"),
    ".xyz": (read_text, None),
    ".txt": (read_text, None),
    ".csv": (read_text, None),
    ".pts": (read_text, None),
    ".asc": (read_text, None),
    ".npy": (read_npy, None),
    ".npz": (read_npz, None),
}
SHAPE_SUFFIXES = tuple(_FORMATS)
SUFFIX_HINT = f"Shape files end in {', '.join(SHAPE_SUFFIXES)}."


def read_shape(path: str | os.PathLike[str], channels: Sequence[str] = ()) -> Shape:
    """Read a mesh or a cloud.

    Args:
        path: A file with one of `SHAPE_SUFFIXES`.
        channels: The names to fill in `Shape.channels`: `normal`, `colour`, `intensity`, `part`
            or that of any other field. Unnamed columns are taken in this order.

    Returns:
        The shape, in the file's coordinates and vertex order.

    Raises:
        PointLensError: For any failure, with the file's name and the cause.
    """
    require_channel_names(channels)
    path = Path(path)
    try:
        return _read_validated(path, channels)
    except PointLensError as error:
        raise PointLensError(f"{path}: {error}") from error
    except Exception as error:  # the format libraries raise arbitrary types on damaged input
        cause = f"The file is truncated, damaged or not {path.suffix[1:].upper()} ({error!r:.200})"
        if isinstance(error, OSError) and error.strerror:
            cause = error.strerror
        elif isinstance(error, MemoryError):
            cause = "There is not enough memory to read it"
        raise PointLensError(f"{path}: {cause}.") from error


def get_default_up_axis(path: Path) -> Axis | None:
    """Return the conventional up axis of the format of `path`, or None."""
    return _FORMATS.get(path.suffix.lower(), (None, None))[1]


def list_source_files(path: Path) -> list[Path]:
    """Return `path` and, for a `.gltf` file, its external buffers."""
    return [path, *sorted(list_buffer_files(path))] if path.suffix.lower() == ".gltf" else [path]


def _read_validated(path: Path, channels: Sequence[str]) -> Shape:
    size = path.stat().st_size
    require(path.is_file(), "This is not a regular file.")
    require(path.suffix.lower() in _FORMATS, f"The format is not known. {SUFFIX_HINT}")
    require(size, "The file is empty.")
    require_loadable_size(size)
    with path.open("rb") as file:
        require(
            not file.read(64).startswith(b"version https://git-lfs"),
            "This is a Git LFS pointer, not the shape itself. Fetch it with `git lfs pull`.",
        )
    reader, up = _FORMATS[path.suffix.lower()]
    with np.errstate(all="ignore"):  # values that are not finite are counted, not warned about
        return build_shape(reader(path, channels), channels, up)
