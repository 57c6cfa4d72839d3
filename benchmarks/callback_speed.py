"""What the default callback adds to training."""

import logging
import os
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout
from operator import attrgetter

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.geometry_speed import sample_clouds
from benchmarks.measure import print_table, use_threads
from callbacks import ExplainCallback
from callbacks.schedule import TRAINING_SAMPLES_PER_EXPLANATION
from lightning_modules import load_classifier
from lightning_modules.checkpoints.loading import NETWORKS

BATCH, EXPLAINED = 32, 4


class _TimedModule(LightningModule):
    """Records when each step ends. The only explanation run follows the last step."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.net, self.times = load_classifier(f"pretrained:{name}").train(), list[float]()

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return self.net(batch[0]).log_softmax(1)[:, 0].mean().neg()

    def on_train_batch_end(self, *args: object) -> None:
        next(self.parameters()).sum().item()  # waits for the device
        self.times.append(time.perf_counter())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 1e-6)


def benchmark_callback(device: torch.device) -> None:
    """Print the time of an explanation run with its report, relative to the training between."""
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    header = ["Default callback", "Training, ms a shape", "Explaining, s a shape", "Fraction"]
    with use_threads(os.cpu_count() or 1), warnings.catch_warnings(action="ignore"):
        print_table(header, _measure_rows(device))


def _measure_rows(device: torch.device) -> Iterator[list[str]]:
    clouds = sample_clouds(BATCH)
    steps = 3 if device.type == "cpu" else 20
    batches = DataLoader(TensorDataset(clouds.repeat(steps, 1, 1)), BATCH)
    for name in NETWORKS:
        module = _TimedModule(name)
        shapes = clouds[:: BATCH // EXPLAINED]
        explaining = ExplainCallback(shapes=EXPLAINED, points=shapes, classifier=attrgetter("net"))
        with tempfile.TemporaryDirectory() as directory, redirect_stdout(None):
            Trainer(
                accelerator=device.type,
                devices=1,
                max_epochs=1,
                callbacks=[explaining],
                logger=False,
                default_root_dir=directory,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
            ).fit(module, batches)
            explained = (time.perf_counter() - module.times[-1]) / EXPLAINED
        assert explaining.results is not None
        trained = float(torch.tensor(module.times, dtype=torch.float64).diff().min()) / BATCH
        fraction = explained / (TRAINING_SAMPLES_PER_EXPLANATION * trained)
        yield [
            f"`pretrained:{name}`",
            f"{1e3 * trained:.1f}",
            f"{explained:.2f}",
            f"{fraction:.1%}",
        ]
