"""Fetching a dataset's archive."""

import shutil
from pathlib import Path

from filelock import FileLock

from pointlens.utils.errors import PointLensError

TIMEOUT_SECONDS = 30


def download_file(url: str, sha256: str, path: Path) -> None:
    """Download `url` to `path` atomically, under a file lock, and verify its `sha256`."""
    import pooch

    path.parent.mkdir(parents=True, exist_ok=True)
    staging = path.with_name(f".{path.name}.partial")
    with FileLock(path.with_name(f".{path.name}.lock")):
        if path.exists():
            return
        downloader = pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT_SECONDS)
        try:
            pooch.retrieve(url, f"sha256:{sha256}", path.name, staging, downloader=downloader)
            (staging / path.name).replace(path)
        except (OSError, ValueError) as error:
            raise PointLensError(
                f"Cannot download {url}: {error}\nTry again, or get {path.name} another way and "
                "give its path as the dataset's root."
            ) from error
        finally:
            shutil.rmtree(staging, ignore_errors=True)
