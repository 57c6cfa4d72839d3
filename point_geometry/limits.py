"""Size limits for shapes and files."""

from pathlib import Path

from pointlens.utils.errors import require

MIN_POINTS = 16
MAX_POINTS = 25_000_000
MAX_FACES = 50_000_000
MAX_FILE_BYTES = 4 * 2**30

_SIZE_HINT = "Crop or subsample it first."


def require_within_limits(points: int, faces: int = 0) -> None:
    """Validate the point and face counts in a header before memory is allocated."""
    for count, limit, noun in (points, MAX_POINTS, "points"), (faces, MAX_FACES, "faces"):
        require(count >= 0, f"The header is damaged: it declares {count} {noun}.")
        require(count <= limit, f"{count:,} {noun} are over the limit of {limit:,}. {_SIZE_HINT}")


def require_loadable_size(size: int) -> None:
    """Validate `size`, in bytes, against `MAX_FILE_BYTES`."""
    require(
        size <= MAX_FILE_BYTES,
        f"{size / 2**30:.1f} GiB is over the limit of {MAX_FILE_BYTES / 2**30:g} GiB. {_SIZE_HINT}",
    )


def require_row_limit(path: Path, marker: bytes, extra_rows: int = 0) -> None:
    """Enforce `MAX_POINTS` on text without a count, by counting `marker` instead of parsing."""
    if path.stat().st_size <= MAX_POINTS * len("0 0 0\n"):
        return
    rows = -extra_rows
    with path.open("rb") as file:
        while block := file.read(2**22):
            rows += block.count(marker)
            require(
                rows <= MAX_POINTS, f"It is over the limit of {MAX_POINTS:,} points. {_SIZE_HINT}"
            )


def require_declared_count(actual: int, declared: int, noun: str) -> None:
    """Compare the `actual` count with the header's, as most libraries accept truncated files."""
    cause = "The file is truncated" if actual < declared else "The header is wrong"
    require(actual == declared, f"{cause}: it declares {declared:,} {noun} but holds {actual:,}.")
