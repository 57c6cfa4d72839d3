"""Makes dropout reproducible across a resume."""

from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from pointlens.utils.seeds import derive_seed


class StepSeeds(Callback):
    """Seeds PyTorch before each training batch, since checkpoints hold no random state."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        torch.manual_seed(
            derive_seed(self.seed, trainer.current_epoch, batch_idx, trainer.global_rank)
        )
