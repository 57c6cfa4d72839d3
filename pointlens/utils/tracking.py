"""Weights & Biases options, shared by both commands."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pointlens.utils.errors import require

Mode = Literal["offline", "online", "disabled"]
_MODES: dict[str, Mode] = {
    "offline": "offline",
    "dryrun": "offline",
    "online": "online",
    "run": "online",
    "disabled": "disabled",
}


@dataclass
class WandbOptions:
    """Weights & Biases.

    Args:
        mode: offline keeps the run on this machine; online needs `wandb login`.
            Default: WANDB_MODE, or else offline for train and disabled for explain.
        project: The W&B project. Default: WANDB_PROJECT, or else pointlens.
        entity: The W&B team or user. Default: WANDB_ENTITY, or else your own.
    """

    mode: Mode | None = None
    project: str | None = None
    entity: str | None = None

    def __post_init__(self) -> None:
        # Read only now, so that a saved config does not freeze one machine's environment.
        mode = self.mode or os.environ.get("WANDB_MODE") or "offline"
        require(mode in _MODES, f"WANDB_MODE is {mode!r}; use offline, online or disabled.")
        self.mode = _MODES[mode]
        self.project = self.project or os.environ.get("WANDB_PROJECT") or "pointlens"

    def prepare(self, directory: Path) -> dict[str, Any]:
        """Configure this process for a run in `directory`, and return `wandb.init` arguments."""
        os.environ["WANDB_MODE"] = str(self.mode)  # W&B's service reads it before `init` does
        if self.mode != "online":
            os.environ["WANDB_ERROR_REPORTING"] = "false"  # crash reports would leave the machine
            os.environ.setdefault("WANDB_SILENT", "true")
            _disable_table_artifacts()
        return {
            "mode": self.mode,
            "project": self.project,
            "entity": self.entity,
            "name": directory.resolve().name,
            "dir": str(directory.resolve()),  # the W&B service may have another working directory
        }


def get_opt_in_defaults() -> dict[str, str]:
    """Return option defaults for a command that logs only on request."""
    return {} if os.environ.get("WANDB_MODE") else {"mode": "disabled"}


def _disable_table_artifacts() -> None:
    """Store each table only as a file of the run, and whole.

    W&B also makes it an artifact, which it finds again by absolute path, so a copied run could
    not be synced. It has no setting for this.
    """
    from wandb import Table
    from wandb.sdk.data_types import utils

    vars(utils)["_log_table_artifact"] = lambda *_: None
    Table.MAX_ROWS = Table.MAX_ARTIFACT_ROWS


def format_sync_hint(directory: Path) -> str:
    """Return the command that uploads the offline runs in `directory`, or "" if it has none."""
    runs = sorted(map(str, directory.glob("wandb/offline-run-*")))
    return f"To upload to W&B: wandb sync {shlex.join(runs)}" if runs else ""
