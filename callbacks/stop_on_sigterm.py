"""Stops a run immediately on SIGTERM, in every stage."""

import signal
from typing import Any, NoReturn

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities.exceptions import SIGTERMException


class StopOnSigterm(Callback):
    """Replaces Lightning's handler, which evaluation ignores and which can deadlock the ranks."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        signal.signal(signal.SIGTERM, _raise_sigterm)  # Lightning restores the original at the end
        if trainer.received_sigterm:
            _raise_sigterm()

    on_validation_start = on_test_start = on_train_start


def _raise_sigterm(*_: Any) -> NoReturn:
    raise SIGTERMException
