"""Checks and readers shared by datasets that store ready-made clouds."""

import io
import zipfile
import zlib
from pathlib import Path

import numpy as np

from point_geometry.frames import normalise
from pointlens.utils.errors import PointLensError, require

Location = Path | zipfile.Path
"""A file or directory, on disk or inside a zip."""


def make_absolute(root: str | Path) -> Path:
    """Expand `~` in `root` and make it independent of the working directory."""
    return Path(root).expanduser().absolute()


def require_root(root: Path, expected: str) -> None:
    require(root.is_dir(), f"There is no directory {root}. Set the dataset's root to {expected}.")


def find_dataset_directory(root: Path, marker: str, *default_names: str) -> Path:
    """Return whichever of `root` and its `default_names` subdirectories matches `marker`."""
    expected = f"the unpacked {' or '.join(default_names)} directory"
    require_root(root, expected)
    candidates = [root, *(root / name for name in default_names)]
    matches = [directory for directory in candidates if any(directory.glob(marker))]
    require(matches, f"{root} has no {marker}. Set the dataset's root to {expected}.")
    require(len(matches) == 1, f"{root} holds several datasets. Set the root to one of them.")
    return matches[0]


def take_first_points(clouds: np.ndarray, count: int, source: object) -> np.ndarray:
    """Return the first `count` points of `(..., N, 3 + C)` clouds, normalised."""
    stored = clouds.shape[-2]
    require(
        count <= stored,
        f"num_points is {count}, but {source} holds {stored} points a shape. "
        f"Set num_points to {stored} or less.",
    )
    try:
        return normalise(clouds[..., :count, :3])
    except PointLensError as error:
        raise PointLensError(f"{source}: {error}") from error


def read_hdf5(file: Location, num_classes: int, *extra: str) -> list[np.ndarray]:
    """Return the arrays `data` `(S, N, 3)`, `label` `(S,)` and those named in `extra`."""
    import h5py

    try:
        with h5py.File(io.BytesIO(file.read_bytes())) as arrays:
            clouds, labels, *rest = (arrays[key][:] for key in ("data", "label", *extra))
    except (OSError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise PointLensError(f"Cannot read {file}: {error}. Get the dataset again.") from error
    labels = labels.reshape(-1).astype(np.int64)
    require(
        clouds.ndim == 3 and clouds.shape[2] >= 3 and len(clouds) == len(labels),
        f"{file} holds data of shape {clouds.shape} and {len(labels)} labels; "
        "it needs (shapes, points, 3) and a label for each shape.",
    )
    require(
        np.all((labels >= 0) & (labels < num_classes)),
        f"{file} has labels outside 0 to {num_classes - 1}. Check that it is the right dataset.",
    )
    return [clouds, labels, *rest]
