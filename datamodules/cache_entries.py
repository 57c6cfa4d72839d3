"""Cached float32 arrays. Each file holds a SHA-256 of its name and values, then the values."""

import errno
import hashlib
import logging
import os
from functools import cache
from pathlib import Path

import numpy as np
from filelock import FileLock

from pointlens.utils.atomic import remove_partial_files, write_atomically

log = logging.getLogger(__name__)
_DIGEST_BYTES = hashlib.sha256().digest_size


def get_entry_path(directory: Path, key: bytes) -> Path:
    """Return the file for `key`, which must encode everything that the values depend on."""
    return directory / f"{hashlib.sha256(key).hexdigest()}.f32"


def read_entry(path: Path) -> np.ndarray | None:
    """Return the flat, read-only values, or None if the entry is missing or corrupt."""
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    digest, body = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    return np.frombuffer(body, "<f4") if digest == _compute_digest(path, body) else None


def write_entry(path: Path, values: np.ndarray, required: bool = False) -> None:
    """Write atomically. An `OSError` is logged once, or raised if `required`."""
    body = values.astype("<f4").tobytes()
    try:
        with FileLock(path.parent / ".lock"):
            _remove_partials_once(path.parent)
            with write_atomically(path) as file:
                file.write(_compute_digest(path, body) + body)
    except OSError as error:
        if required:
            raise
        _warn_once(path.parent, error.errno)


_remove_partials_once = cache(remove_partial_files)


@cache
def _warn_once(directory: Path, code: int | None) -> None:
    log.warning(
        "Continuing without the cache in %s: %s.", directory, os.strerror(code or errno.EIO)
    )


def _compute_digest(path: Path, body: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + body).digest()
