"""Unique output directories."""

import itertools
import time
from contextlib import suppress
from pathlib import Path

RESULTS_MARKER = "pointlens.json"
"""Marks a result directory, which is never searched for input."""


def add_timestamp(label: str) -> str:
    return f"{label}-{time.strftime('%Y%m%d-%H%M%S')}"


def create_unique_directory(parent: Path, name: str) -> Path:
    """Create `parent/name`, or `name-2` and so on if that exists."""
    parent.mkdir(parents=True, exist_ok=True)
    for attempt in itertools.count(1):
        directory = parent / (name if attempt == 1 else f"{name}-{attempt}")
        with suppress(FileExistsError):
            directory.mkdir()
            break
    return directory
