"""The default interval between explanation runs."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pytorch_lightning import Trainer

from callbacks.samples import get_shape_datamodule
from explainers.inputs.batches import read_batch
from pointlens.utils.distributed import gather_objects

TRAINING_TIME_RATIO = 24
"""Seconds of training for each second of explaining, which is then 4% of the total."""
# On a CPU, explaining a shape with the default methods costs about as much as training on 250.
TRAINING_SAMPLES_PER_EXPLANATION = TRAINING_TIME_RATIO * 250
DEFAULT_BATCH_SIZE = 32
"""Assumed where the batches cannot be read."""


class Schedule:
    """Spaces explanation runs by the number of trained samples and by their own duration."""

    def __init__(self) -> None:
        self._batch_size = self._batch_count = 0
        self._not_before = -math.inf

    def count_batch(self, batch: Any, index: int) -> None:
        """Count a training batch, since a loader need not have a length."""
        self._batch_count = max(self._batch_count, index + 1)
        if not self._batch_size:
            self._batch_size = DEFAULT_BATCH_SIZE
            with suppress(Exception):  # a batch may be anything
                self._batch_size = len(read_batch(batch))

    @contextmanager
    def time_explanation(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        end = time.monotonic()
        self._not_before = end + TRAINING_TIME_RATIO * (end - start)

    def is_due(self, trainer: Trainer, shapes: int, elapsed_epochs: int) -> bool:
        """Return whether to explain now. Every rank must call this, and gets the same result."""
        if (data := get_shape_datamodule(trainer)) is not None:
            epoch_size = len(data.split("train"))
        else:
            epoch_size = sum(gather_objects(self._batch_count * self._batch_size))
        has_waited = all(gather_objects(time.monotonic() >= self._not_before))
        return (
            has_waited and elapsed_epochs * epoch_size >= TRAINING_SAMPLES_PER_EXPLANATION * shapes
        )


def has_validation(trainer: Trainer) -> bool:
    """Return whether `fit` validates. `num_val_batches` is [] until the loaders are set up."""
    return trainer.enable_validation and any(trainer.num_val_batches or [True])
