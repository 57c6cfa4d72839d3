"""A directory for each run, so that no run overwrites another."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from lightning_modules.checkpoints.loading import read_checkpoint
from pointlens.utils.atomic import write_atomically
from pointlens.utils.errors import PointLensError, require

LAST = Path("checkpoints", "last.ckpt")
BEST = Path("checkpoints", "best.ckpt")
CONFIG = "config.yaml"


def select_directory(root: Path, name: str | None, checkpoint: str | None) -> Path | None:
    """Return the directory for `fit`, or None for a new one."""
    if checkpoint:
        directory = Path(checkpoint).resolve().parent.parent
        if (
            name is None
            and _is_last_checkpoint(checkpoint, directory)
            and (directory / CONFIG).is_file()
        ):
            return directory
    return None if name is None else root / name


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Exclude other commands. The OS releases the lock when the process dies."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / ".lock").acquire(blocking=False)
    except Timeout:
        raise PointLensError(
            f"Another `fit` is running in {directory}. Wait for it to end, or give another --run."
        ) from None
    with lock:
        yield


def get_resume_checkpoint(directory: Path, checkpoint: str | None) -> str | None:
    """Return the checkpoint that `fit` resumes in `directory`, given the user's `checkpoint`."""
    if (directory / LAST).exists():
        require(
            not checkpoint or _is_last_checkpoint(checkpoint, directory),
            f"{directory} holds a run. Give another --run, or no --ckpt_path.",
        )
        return str(directory / LAST)
    # A kill between the first epoch's two saves leaves nothing worth keeping.
    require(
        all(
            read_checkpoint(path).get("epoch") == 0 for path in directory.glob("checkpoints/*.ckpt")
        ),
        f"{directory} holds checkpoints, but no last.ckpt to continue from. Give another --run.",
    )
    return checkpoint


def read_run_identity(directory: Path) -> dict[str, Any] | None:
    """Return the seed, model and data of the run in `directory`, or None if it holds none."""
    if not ((directory / LAST).exists() and (directory / CONFIG).exists()):
        return None
    try:
        return _get_identity((directory / CONFIG).read_text("utf-8"))
    except (yaml.YAMLError, UnicodeError, AttributeError, KeyError, TypeError) as error:
        raise PointLensError(
            f"{directory / CONFIG} is empty or damaged. Restore it, or delete it and repeat the "
            "command that began the run."
        ) from error


def save_config(directory: Path, config: str, fill_defaults: Callable[[str], str]) -> None:
    """Write the run's `config`. A resumed run must keep its seed, model and data.

    `fill_defaults` completes a stored config with the options that were added since.
    """
    name = CONFIG
    if read_run_identity(directory):
        old = _get_identity(fill_defaults((directory / CONFIG).read_text("utf-8")))
        changed = [key for key, value in _get_identity(config).items() if old[key] != value]
        require(
            not changed,
            f"{directory} was trained with another {' and '.join(changed)}. To continue it, pass "
            f"--config {directory / CONFIG}; to start anew, use another --run and no --ckpt_path.",
        )
        previous = [path.read_bytes() for path in directory.glob("config*.yaml")]
        if config.encode() in previous:
            return
        name = f"config-{len(previous) + 1}.yaml"
    with write_atomically(directory / name) as file:
        file.write(config.encode())


def get_wandb_id(directory: Path) -> str:
    """Return an id that is stable across resumes, so that W&B joins them into one run."""
    marker = directory / "wandb" / "run-id"
    if not marker.exists():
        with write_atomically(marker) as file:
            file.write(uuid.uuid4().hex[:12].encode())
    return marker.read_text()


def _is_last_checkpoint(checkpoint: str, directory: Path) -> bool:
    return Path(checkpoint).resolve() == (directory / LAST).resolve()


def _get_identity(config: str) -> dict[str, Any]:
    values = yaml.safe_load(config)
    for option in "root", "trust_old_split":  # a dataset may move
        values["data"].setdefault("init_args", {}).pop(option, None)
    return {key: values[key] for key in ("seed_everything", "model", "data")}
