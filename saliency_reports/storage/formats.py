"""The versioned JSON and NumPy files that other programs read."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, NotRequired

import numpy as np

from explainers.analysis.findings import Shortcut
from explainers.metrics.statistics import Statistics
from explainers.results import Heatmap
from pointlens.utils.atomic import write_atomically
from pointlens.utils.errors import PointLensError, require
from saliency_reports.storage.migrations import migrate_summary

FORMAT_VERSION = 3


class Summary(Statistics):
    """The contents of `summary.json`."""

    format_version: int
    class_names: list[str]
    settings: dict[str, Any]
    failures: dict[str, str]
    """The error message of each shape that has no result."""
    about: NotRequired[dict[str, str]]
    """Descriptions of the `model` and the `data`."""
    shortcuts: NotRequired[list[Shortcut]]
    tested_for_shortcuts: NotRequired[list[str]]


class Saliency(NamedTuple):
    """The contents of a heatmap's `.npz`."""

    points: np.ndarray
    saliency: np.ndarray


def check_version(version: int, path: Path) -> None:
    require(
        version <= FORMAT_VERSION,
        f"{path} has format version {version}, and this PointLens reads up to {FORMAT_VERSION}. "
        "Upgrade PointLens to open it.",
    )


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with write_atomically(path) as file:
        file.write(json.dumps(content, indent=1, allow_nan=False).encode() + b"\n")


def read_json(path: Path, *keys: str) -> Any:
    """Read a versioned PointLens JSON file that must contain `keys`."""
    message = f"{path} is damaged or was not written by PointLens. Move it, or use another path."
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise PointLensError(message) from error
    require(isinstance(content, dict) and isinstance(content.get("format_version"), int), message)
    check_version(content["format_version"], path)
    require(content.keys() >= set(keys), message)
    return content


def load_summary(path: Path | str) -> Summary:
    """Return the contents of the `summary.json` at `path`, of any format version."""
    summary: Any = migrate_summary(read_json(Path(path), *Summary.__required_keys__))
    return summary


def write_saliency(path: Path, points: np.ndarray, saliency: np.ndarray, heatmap: Heatmap) -> None:
    arrays: dict[str, Any] = {"points": points, "saliency": saliency.astype(np.float32)}
    arrays.update(
        format_version=FORMAT_VERSION, scale=heatmap.scale, reliability=heatmap.reliability
    )
    with write_atomically(path) as file:
        np.savez(file, **{name: value for name, value in arrays.items() if value is not None})


def load_saliency(path: Path | str) -> Saliency:
    """Return the points and saliency in the heatmap `.npz` at `path`."""
    try:
        with np.lib.npyio.NpzFile(Path(path).open("rb"), own_fid=True) as arrays:
            check_version(int(arrays["format_version"]), Path(path))
            return Saliency(arrays["points"], arrays["saliency"])
    except (KeyError, zipfile.BadZipFile) as error:
        raise PointLensError(f"{path} is damaged or is not a PointLens heatmap.") from error
