"""Selects, writes and reads the checkpoints of a run."""

import io
import math
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO
from torch import Tensor

from lightning_modules.checkpoints.loading import read_checkpoint
from pointlens.utils.atomic import write_atomically

STANDARD_ERRORS = 2


def compute_accuracy_margin(accuracy: float, sample_count: int) -> float:
    """Return the Agresti-Coull margin of `accuracy`, which is not 0 at 100%."""
    trials = sample_count + STANDARD_ERRORS**2
    proportion = (accuracy * sample_count + STANDARD_ERRORS**2 / 2) / trials
    return STANDARD_ERRORS * math.sqrt(proportion * (1 - proportion) / trials)


class RunCheckpoint(ModelCheckpoint):
    """Given an accuracy to monitor, keeps the latest epoch that is within the margin of the peak.

    The highest of many noisy scores is biased upwards, and later epochs have trained for longer.
    """

    peak = 0.0

    def check_monitor_top_k(self, trainer: Trainer, current: Tensor | None = None) -> bool:
        if current is None:
            return False
        self.peak = max(self.peak, float(current))
        confusion = getattr(trainer.lightning_module, "confusion", None)  # a detector has none
        margin = (
            0 if confusion is None else compute_accuracy_margin(self.peak, int(confusion.sum()))
        )
        is_within_margin = float(current) >= self.peak - margin
        return trainer.strategy.reduce_boolean_decision(is_within_margin)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"peak": self.peak}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Keep the scores if the run directory has moved; Lightning would discard them."""
        path = Path(str(self.dirpath), f"{self.filename}.ckpt")
        if path.exists():
            self.peak = float(state_dict.get("peak", state_dict["best_model_score"] or 0))
            paths = dict.fromkeys(("best_model_path", "kth_best_model_path"), str(path))
            scores = {str(path): score for score in state_dict["best_k_models"].values()}
            super().load_state_dict(
                state_dict | paths | {"dirpath": self.dirpath, "best_k_models": scores}
            )


class SafeCheckpointIO(TorchCheckpointIO):
    """Saves atomically, and loads tensors and plain values only."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        # Serialised first: torch.save turns a full disk into an error that does not say so.
        content = io.BytesIO()
        torch.save(checkpoint, content)
        with write_atomically(Path(path)) as file:
            file.write(content.getbuffer())

    def load_checkpoint(self, path: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)
