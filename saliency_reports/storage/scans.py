"""`scans/`: what the objects of one scan share, stored once."""

import zipfile
from functools import lru_cache
from pathlib import Path

import numpy as np

from point_geometry.frames import Axis
from point_geometry.shape import Shape
from pointlens.utils.atomic import write_atomically
from pointlens.utils.errors import PointLensError
from saliency_reports.names import make_file_stem


def get_scan_path(directory: Path, name: str, suffix: str = ".npz") -> Path:
    """Return the path of the geometry (`.npz`) or the object list (`.json`) of scan `name`."""
    return directory / "scans" / f"{make_file_stem(name)}{suffix}"


def write_scan(path: Path, scan: Shape) -> None:
    """Write the geometry of `scan`, unless another of its objects already has."""
    if not zipfile.is_zipfile(path):
        arrays = {f"vertices.{name}": values for name, values in scan.channels.items()}
        arrays |= {"vertices": scan.vertices} | (
            {} if scan.faces is None else {"faces": scan.faces}
        )
        with write_atomically(path) as file:
            np.savez(file, allow_pickle=False, **arrays)


def read_scan(path: Path, up: Axis | None) -> Shape:
    """Return the scan at `path`. Consecutive objects of one scan share the same `Shape`."""
    try:
        return _read_cached(path, path.stat().st_mtime_ns, up)
    except (FileNotFoundError, zipfile.BadZipFile) as error:
        raise PointLensError(f"{path} is missing or damaged. Delete it and run again.") from error


@lru_cache(maxsize=1)
def _read_cached(path: Path, modified_ns: int, up: Axis | None) -> Shape:
    with np.lib.npyio.NpzFile(path.open("rb"), own_fid=True) as arrays:
        channels = {key.partition(".")[2]: arrays[key] for key in arrays if "." in key}
        return Shape(arrays["vertices"], arrays.get("faces"), up, channels)
