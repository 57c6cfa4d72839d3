"""Resumes a run at the batch where it stopped, and keeps an early-stopped run stopped."""

from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import EarlyStopping, Timer
from pytorch_lightning.callbacks.early_stopping import EarlyStoppingReason
from pytorch_lightning.utilities import rank_zero_info


class ExactResume(Callback):
    """Corrects the progress that Lightning restores from a checkpoint."""

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if trainer.state.fn != "fit":
            return
        _correct_epoch(checkpoint["loops"]["fit_loop"], trainer, checkpoint["global_step"])
        for stopper in trainer.early_stopping_callbacks:
            state = checkpoint["callbacks"].get(stopper.state_key)
            if state and _has_stopped(stopper, state):
                rank_zero_info("The run has stopped early. Raise `patience` to continue.")
                trainer.should_stop = True


class WholeStepTimer(Timer):
    """Stops only after an optimiser step, since checkpoints hold no accumulated gradients."""

    @property
    def state_key(self) -> str:
        return Timer.__qualname__

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if not trainer.fit_loop._should_accumulate():
            super().on_train_batch_end(trainer, *args, **kwargs)


def _correct_epoch(loop: dict[str, Any], trainer: Trainer, step: int) -> None:
    """Lightning counts a partial epoch as complete, and under max_steps a complete one twice."""
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    if batches["total"]["completed"] < batches["total"]["ready"]:
        return  # saved within a batch by a user's callback; Lightning handles that correctly
    finished = batches["is_last_batch"] or 0 <= trainer.max_steps <= step
    for counts in epochs.values():
        counts["processed"] = counts["completed"] = counts["started"] - (not finished)
    if finished:
        batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)


def _has_stopped(stopper: EarlyStopping, state: dict[str, Any]) -> bool:
    """Also replace the stored `patience` by the current one, so that raising it resumes."""
    state["patience"] = stopper.patience
    reason = EarlyStoppingReason(state["stopping_reason"])
    if reason is EarlyStoppingReason.PATIENCE_EXHAUSTED:
        return state["wait_count"] >= stopper.patience
    return reason is not EarlyStoppingReason.NOT_STOPPED
