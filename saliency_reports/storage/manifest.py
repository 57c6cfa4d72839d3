"""`pointlens.json` and the lock files, which assign a directory to one run."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from pointlens.utils.directories import RESULTS_MARKER
from pointlens.utils.errors import require
from saliency_reports.names import strip_directories
from saliency_reports.storage.formats import FORMAT_VERSION, load_summary, read_json, write_json

RUN_FILES = ("summary.json", "shapes.csv", "report.html", "findings.json", "diagnostics.json")
SUBDIRECTORIES = ("heatmaps", "figures", "records", "scans")
LOCK_KEYS = "0123456789abcdef"
"""A writer takes one lock, chosen by the hash of the shape's name, so writers rarely contend."""
RESTART_HINT = "Use another directory, or delete this one to start again."


def get_lock(directory: Path, key: str) -> BaseFileLock:
    return FileLock(directory / ".locks" / key)


def normalise_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` as they are stored: with lists for tuples, and no absolute paths."""
    return _hash_directories(json.loads(json.dumps(settings, allow_nan=False)))


def _hash_directories(value: Any) -> Any:
    if isinstance(value, dict):
        return {_hash_directories(key): _hash_directories(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_hash_directories, value))
    return strip_directories(value, keep_hash=True) if isinstance(value, str) else value


def require_current_format(directory: Path, version: int) -> None:
    require(
        version == FORMAT_VERSION,
        f"{directory} holds results of format version {version}, which cannot be mixed with new "
        f"ones. {RESTART_HINT}",
    )


def claim_directory(directory: Path, identity: dict[str, Any]) -> int:
    """Write `identity` to a new manifest, or verify the existing one. Return its format version."""
    marker = directory / RESULTS_MARKER
    # Listed before the marker is checked, because a concurrent process writes the marker first.
    existing = [name for name in (*RUN_FILES, *SUBDIRECTORIES) if (directory / name).exists()]
    if not marker.exists():
        require(
            not existing,
            f"{directory} already holds {', '.join(existing)} from something else. "
            "Use another directory, or move them.",
        )
        with get_lock(directory, LOCK_KEYS[0]):
            if not marker.exists():
                write_json(marker, {"format_version": FORMAT_VERSION, **identity})
    stored = read_json(marker, *identity)
    stored["settings"] = normalise_settings(stored["settings"])  # earlier versions stored paths
    changes = list(_iter_differences({key: stored[key] for key in identity}, identity))
    if not changes and "summary.json" in existing:
        summarised = normalise_settings(load_summary(directory / "summary.json")["settings"])
        changes = list(_iter_differences(summarised, identity["settings"], "summary.json"))
    if changes:
        require_current_format(directory, stored["format_version"])
    require(
        not changes,
        f"{directory} holds results made with other settings: {'; '.join(changes)}. {RESTART_HINT}",
    )
    return stored["format_version"]


def _iter_differences(old: Any, new: Any, name: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        prefix = "" if name in ("", "settings") else f"{name}."
        for key in sorted(old.keys() | new.keys()):
            yield from _iter_differences(old.get(key), new.get(key), prefix + key)
    elif old != new:
        yield f"{name} was {old!r:.100}, now {new!r:.100}"
