"""ModelNet40 as released in `modelnet40_ply_hdf5_2048`."""

import json
import re
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

from datamodules.base import ShapeDataModule, StoredSplit
from datamodules.download import download_file
from datamodules.shape_set import ShapeSet
from datamodules.stored_clouds import Location, make_absolute, read_hdf5, take_first_points
from pointlens.utils.cache import get_cache_directory
from pointlens.utils.errors import PointLensError, require

RELEASE = "modelnet40_ply_hdf5_2048"
URL = (
    "https://huggingface.co/datasets/Msun/modelnet40/resolve/"
    f"d5dc795541800feeb7a4b3bd3142729a0d2adf7a/{RELEASE}.zip"
)
SHA256 = "f01b8189281fae5790e39deb9f3eca86e446b771bdc665c6ad05f28d039b20e7"
CLASS_NAMES = (
    "airplane", "bathtub", "bed", "bench", "bookshelf", "bottle", "bowl", "car", "chair", "cone",
    "cup", "curtain", "desk", "door", "dresser", "flower_pot", "glass_box", "guitar", "keyboard",
    "lamp", "laptop", "mantel", "monitor", "night_stand", "person", "piano", "plant", "radio",
    "range_hood", "sink", "sofa", "stairs", "stool", "table", "tent", "toilet", "tv_stand", "vase",
    "wardrobe", "xbox",
)  # fmt: skip


class ModelNet40(ShapeDataModule):
    """ModelNet40 as HDF5 files, the release that published accuracies use. Y is up."""

    class_names = CLASS_NAMES
    up_axis = "y"

    def __init__(
        self, root: str | Path | None = None, download: bool = True, **kwargs: Any
    ) -> None:
        """Configure the dataset. Splits are loaded lazily.

        Args:
            root: The directory with the .h5 files, its parent, or the zip. Default: the cache.
            download: Fetch the zip (435 MB) if root is unset or an empty directory.
        """
        super().__init__(**kwargs)
        self.root = None if root is None else make_absolute(root)
        self.download = download

    def get_source_settings(self) -> dict[str, Any]:
        return {"root": self.root and str(self.root), "download": self.download}

    def load(self, split: StoredSplit) -> ShapeSet:
        directory = self._find_directory()
        listing = directory / f"{split}_files.txt"
        lines = listing.read_text().splitlines() if listing.exists() else []
        # The lists name each file under the directory in which the release was made.
        names = [PurePosixPath(line.strip()).name for line in lines if line.strip()]
        require(names, f"{listing} is missing or empty. Get the dataset again.")
        return ShapeSet.join([self._read_file(directory, name) for name in names])

    def _read_file(self, directory: Location, name: str) -> ShapeSet:
        file = directory / name
        require(file.exists(), f"ModelNet40 is incomplete: {file} is missing. Get it again.")
        clouds, labels = read_hdf5(file, len(CLASS_NAMES))
        index = directory / re.sub(r"(\d*)\.\w+$", r"_\1_id2file.json", name)
        names = _read_names(index) if index.exists() else self.generate_names(labels, file.stem)
        require(len(names) == len(labels), f"{index} does not match {name}. Get both again.")
        return ShapeSet(take_first_points(clouds, self.num_points, file), labels, names)

    def _find_directory(self) -> Location:
        root = self.root or get_cache_directory() / "modelnet40"
        require(
            self.root is None or root.exists(),
            f"{root} does not exist. Set the dataset's root to the {RELEASE} directory or zip, "
            "or leave it unset to download the dataset (435 MB).",
        )
        archive = root / f"{RELEASE}.zip"
        if self.download and not root.is_file() and not any(root.glob("[!.]*")):
            download_file(URL, SHA256, archive)
        directory = _find_release(root) or _find_release(archive)
        if directory is None:
            raise PointLensError(
                f"No ModelNet40 in {root}: it has no train_files.txt or test_files.txt. Set the "
                f"dataset's root to the {RELEASE} directory or zip. To download it (435 MB), set "
                "download to true and leave root unset or give an empty directory.",
            )
        return directory


def _read_names(index: Location) -> tuple[str, ...]:
    try:
        return tuple(PurePosixPath(path).stem for path in json.loads(index.read_text()))
    except ValueError as error:
        raise PointLensError(f"Cannot read {index}: {error}. Get the dataset again.") from error


def _find_release(path: Path) -> Location | None:
    """Return the directory with the list files, at `path` or one level below, also in a zip."""
    parent: Location = path
    if path.is_file():
        require(zipfile.is_zipfile(path), f"{path} is not a whole zip. Delete it and get it again.")
        parent = zipfile.Path(path)
    elif not path.is_dir():
        return None
    candidates: list[Location] = [parent, parent / RELEASE, *parent.iterdir()]
    for directory in candidates:
        if any((directory / f"{split}_files.txt").exists() for split in ("train", "test")):
            return directory
    return None
