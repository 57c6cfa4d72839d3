"""Discovery of shape files in directories."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from pathlib import Path

from point_geometry.files.formats import SHAPE_SUFFIXES, SUFFIX_HINT
from point_geometry.files.gltf_buffers import list_buffer_files
from point_geometry.files.raw_floats import infer_column_count
from pointlens.utils.directories import RESULTS_MARKER
from pointlens.utils.errors import require

logger = logging.getLogger(__name__)
EXAMPLE_PREFIX = "example:"
SPLIT_DIRECTORIES = {"train", "val", "test"}


def find_shape_files(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Expand directories recursively to their shape files. Skipped files are logged.

    Args:
        paths: Files, directories or `example:NAME`. Files are not checked until they are read.

    Returns:
        Each file once, sorted within each directory.
    """
    shape_files: dict[str, Path] = {}
    seen: dict[str, Path] = {}
    for path in map(_resolve_example, paths):
        files = shapes = [path]
        if path.is_dir():
            files = list(_walk_files(path, set()))
            shapes = _filter_shape_files(files)
            summary = f", only {_format_extension_counts(files)}" if files else ""
            require(shapes, f"{path}: The directory holds no shape files{summary}. {SUFFIX_HINT}")
        real_paths = {file: os.path.realpath(file) for file in files}
        seen |= {target: file for file, target in real_paths.items()}
        for file in shapes:
            shape_files.setdefault(real_paths[file], file)
    if skipped := [file for target, file in seen.items() if target not in shape_files]:
        logger.warning(
            "Skipped files that are not known to be shapes: %s.", _format_extension_counts(skipped)
        )
    return list(shape_files.values())


def infer_class_labels(paths: Sequence[Path], class_names: Sequence[str]) -> list[int | None]:
    """Label files by directory, as in `chair/a.ply` or `chair/test/a.off`.

    Args:
        paths: Shape files.
        class_names: The model's classes. Case, spaces and hyphens need not match.

    Returns:
        For each file, the index of the class that names its directory, or the directory above a
        `train`, `val` or `test` directory. None for other files.
    """

    def normalise(name: str) -> str:
        return name.casefold().replace(" ", "_").replace("-", "_")

    exact = {name: label for label, name in enumerate(class_names)}
    labels = {normalise(name): label for name, label in exact.items()} | exact
    result = []
    for path in paths:
        directory = Path(os.path.normpath(path.absolute())).parent
        is_split = directory.name.lower() in SPLIT_DIRECTORIES
        # "train" can be a class as well as a split, so the directory above takes precedence.
        names = [directory.parent.name] * is_split + [directory.name]
        keys = (key for name in names for key in (name, normalise(name)))
        result.append(next((labels[key] for key in keys if key in labels), None))
    return result


def _resolve_example(path: str | os.PathLike[str]) -> Path:
    """Resolve `example:NAME` to the bundled file, and return other paths unchanged."""
    if not os.fspath(path).startswith(EXAMPLE_PREFIX):
        return Path(path)
    directory = Path(str(resources.files("pointlens.examples")))
    examples = {EXAMPLE_PREFIX + file.stem: file for file in sorted(directory.glob("*.obj"))}
    require(str(path) in examples, f"There is no {path}. Choose from {', '.join(examples)}.")
    return examples[str(path)]


def _walk_files(directory: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(directory.resolve())  # links can form a loop
    for path in sorted(directory.iterdir()):
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in visited and not (path / RESULTS_MARKER).exists():
            yield from _walk_files(path, visited)


def _filter_shape_files(files: list[Path]) -> list[Path]:
    """Filter by suffix. A `.bin` file must also parse as a scan and not be a glTF buffer."""
    bins = {file for file in files if file.suffix.lower() == ".bin"}
    scans = {file for file in bins if _is_scan(file)}
    if scans:
        scenes = (file for file in files if file.suffix.lower() == ".gltf" and file.is_file())
        buffers = {buffer for scene in scenes for buffer in list_buffer_files(scene)}
        scans = {file for file in scans if file.resolve() not in buffers}
    unrelated = bins - scans
    return [f for f in files if f.suffix.lower() in SHAPE_SUFFIXES and f not in unrelated]


def _is_scan(file: Path) -> bool:
    try:
        return infer_column_count(file) is not None
    except OSError:  # counted as skipped, so that one broken link does not end the search
        return False


def _format_extension_counts(files: list[Path]) -> str:
    counts = Counter(file.suffix.lower() or "with no extension" for file in files)
    return ", ".join(f"{count:,} {suffix}" for suffix, count in counts.most_common())
