"""The location of downloads and derived data."""

import os
from pathlib import Path

import platformdirs


def get_cache_directory() -> Path:
    """Return `$POINTLENS_CACHE`, or the user's cache directory."""
    return Path(os.environ.get("POINTLENS_CACHE") or platformdirs.user_cache_dir("pointlens"))
