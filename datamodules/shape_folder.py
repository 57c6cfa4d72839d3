"""A user's own shape files, with a subdirectory for each class."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.base import StoredSplit, track_progress
from datamodules.recorded_split import Record, RecordedSplit, compute_digest
from datamodules.sample_cache import load_cached_sample, require_up_axis
from datamodules.shape_set import ShapeSet, assign_splits, hold_out, hold_out_by_name, hold_out_test
from datamodules.stored_clouds import make_absolute, require_root
from point_geometry import AXES, Axis, find_shape_files, read_shape
from point_geometry.files.folders import SPLIT_DIRECTORIES
from pointlens.utils.errors import require

_DIGESTED_BYTES = 2**14  # with the size, enough to identify a file without reading all of it


@dataclass(frozen=True)
class _ShapeFile:
    file: Path
    key: str
    """The path below the root, which no other file can change."""
    name: str
    class_name: str
    in_test_directory: bool


class ShapeFolder(RecordedSplit):
    """Meshes or clouds in `<class>/`, `<class>/<train|test>/` or `<train|test>/<class>/`."""

    def __init__(
        self,
        root: str | Path,
        up: Axis | None = None,
        classes: list[str] | None = None,
        test_fraction: float = 0.2,
        trust_old_split: bool = False,
        **kwargs: Any,
    ) -> None:
        """List the files. Each is sampled when its split is first needed, and cached.

        Args:
            root: The directory that holds the class directories.
            up: The axis that points up in the files. Default: their format's convention.
            classes: The class directories to use, in label order. Default: all, sorted.
            test_fraction: Fraction of each class kept for testing, without a `test` directory.
            trust_old_split: Assert that no file was added, removed or renamed since a checkpoint
                of version 0.1.0, which does not record its shapes, was trained.
        """
        super().__init__(test_fraction=test_fraction, **kwargs)
        require(up is None or up in AXES, f"up is {up!r}; use x, y or z.")
        self.root = make_absolute(root)
        self.up = up
        self.trust_old_split = trust_old_split
        self._guessed = False
        files = _list_files(self.root)
        found_classes = sorted({entry.class_name for entry in files})
        self.class_names = tuple(classes or found_classes)
        self._files = [entry for entry in files if entry.class_name in self.class_names]
        require(
            self._files and len(self.class_names) >= 2,
            f"{self.root} needs a subdirectory of shape files for each of "
            f"{classes or 'two or more classes'}, and has {found_classes or 'none'}. "
            "Set the dataset's root to the directory that holds the class directories.",
        )
        self._labels = np.array([self.class_names.index(m.class_name) for m in self._files])
        self._in_test = np.array([entry.in_test_directory for entry in self._files])
        first = self._files[0].file
        self.up_axis = up or require_up_axis(read_shape(first), first)

    def get_source_settings(self) -> dict[str, Any]:
        return {
            "root": str(self.root),
            "up": self.up,
            "classes": list(self.class_names),
            "test_fraction": self.test_fraction,
        }

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | {"guessed": self._guessed}

    def restore_split(self, settings: dict[str, Any], saved_at: float | None = None) -> None:
        self._guessed = settings.get("guessed", False)
        if "shapes" not in settings and settings["class_path"] == self.get_class_path():
            arguments = settings["init_args"]
            settings = settings | {"shapes": self._reconstruct_split(arguments)}
            self._guessed = not self._in_test.any() and self._may_have_changed(arguments, saved_at)
        super().restore_split(settings)

    def _reconstruct_split(self, arguments: dict[str, Any]) -> Record:
        """Version 0.1.0 split by position, which holds for as long as the files are the same."""
        test_fraction, val_fraction = arguments.get("test_fraction", 0), arguments["val_fraction"]
        test = self._in_test if self._in_test.any() else hold_out_test(self._labels, test_fraction)
        splits = assign_splits(test, hold_out(self._labels[~test], val_fraction, arguments["seed"]))
        return self._build_record(splits)

    def _may_have_changed(self, arguments: dict[str, Any], time: float | None) -> bool:
        """Compare directory change times, which adding, removing or renaming a file updates."""
        stored = arguments["root"], tuple(arguments["classes"])
        if time is None or stored != (str(self.root), self.class_names):
            return True
        directories = [self.root / name for name in {m.key.split("/")[0] for m in self._files}]
        directories += [path for top in directories for path in top.rglob("*") if path.is_dir()]
        directories += {entry.file.parent for entry in self._files}  # also those behind links
        return any(directory.stat().st_ctime > time for directory in directories)

    def _compute_digests(self) -> dict[str, str]:
        return {entry.key: _compute_file_digest(entry.file) for entry in self._files}

    def _propose_splits(self) -> np.ndarray:
        keys, labels = np.array([entry.key for entry in self._files]), self._labels
        test = self._in_test
        if not test.any():
            test = hold_out_by_name(keys.tolist(), labels, self.test_fraction, "test")
        rest = keys[~test].tolist(), labels[~test]
        return assign_splits(test, hold_out_by_name(*rest, self.val_fraction, f"val {self.seed}"))

    def load(self, split: StoredSplit) -> ShapeSet:
        require(
            split == "train" or self.trust_old_split or self._in_test.any() or not self._guessed,
            f"The checkpoint does not record its training shapes, and {self.root} may have "
            "changed since, so the test set could hold some. If no file was added, removed or "
            "renamed, set the dataset's `trust_old_split` to true. Otherwise train again, or put "
            "unseen shapes in a dataset with a `test` directory.",
        )
        rows = self._get_rows(split)
        if split == "train":
            absent = [
                name for c, name in enumerate(self.class_names) if c not in self._labels[rows]
            ]
            require(
                not absent,
                f"{self.root} has no training shapes of {absent}. Add some, or leave these out "
                "of `classes`.",
            )
        files = [self._files[row] for row in rows]
        clouds = [
            load_cached_sample(entry.file, self.num_points, self.up, self.up_axis, self.seed)
            for entry in track_progress(files, split)
        ]
        return ShapeSet(np.stack(clouds), self._labels[rows], tuple(entry.name for entry in files))


def _compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return compute_digest(b"%d %b" % (path.stat().st_size, file.read(_DIGESTED_BYTES)))


def _list_files(root: Path) -> list[_ShapeFile]:
    require_root(root, "a directory with a subdirectory for each class")
    paths = [file.relative_to(root) for file in find_shape_files([root])]
    paths = [path for path in paths if len(path.parts) > 1]  # Loose files have no class.
    stems = Counter(path.stem for path in paths)
    # Beside other classes, a lone directory called "train" holds trains.
    top_names = {path.parts[0].lower() for path in paths}
    splits_on_top = top_names <= SPLIT_DIRECTORIES or {"train", "test"} <= top_names
    files = []
    for path in paths:
        class_name, split = path.parts[:2]
        if splits_on_top:
            split, class_name = class_name, split
            if len(path.parts) == 2 or split.lower() not in SPLIT_DIRECTORIES:
                continue
        name = path.stem if stems[path.stem] == 1 else "__".join(path.parts)
        files.append(
            _ShapeFile(root / path, path.as_posix(), name, class_name, split.lower() == "test")
        )
    return files
