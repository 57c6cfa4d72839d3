"""Each feature through each interface, with small models to measure the overhead."""

import logging
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from pytorch_lightning import LightningModule, Trainer
from torch import nn

from benchmarks.measure import print_table
from benchmarks.scene_models import generate_room
from callbacks import ExplainCallback
from datamodules import GeneratedShapes
from datamodules.street_scene import generate_street_scan
from examples import models
from explain.command import run_command
from explain.options import build_parser
from explainers import Classifier, Detector, ModelCard, Region, explain
from lightning_modules import load_classifier
from pointlens import evaluate_removal, evaluate_robustness, find_influential_samples

Case = tuple[str, str, Callable[[], object]]
"""A feature with its input, an interface, and the work."""
CLASSIFIER, DETECTOR = (f"runs/{name}/checkpoints/last.ckpt" for name in ("tutorial", "detector"))
CLASSES = ["chair", "desk", "stool", "table"]


def benchmark_features(device: torch.device) -> None:
    """Print each case's time, and how much of it is spent outside the model's forward passes."""
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for name in "tutorial", "detector":
            options = f"fit --config {name} --run {name} --explain.shapes 0 --wandb.mode disabled"
            command = [sys.executable, "-m", "train", *options.split()]
            subprocess.run(command, capture_output=True, check=True)
        cases = (case for is_large in (False, True) for case in _iterate_cases(device, is_large))
        header = ["Feature", "Interface", "Seconds", "Outside the model"]
        print_table(header, (_measure_row(*case) for case in cases))


def _measure_row(feature: str, interface: str, work: Callable[[], object]) -> list[str]:
    compute_scores, model_seconds = Classifier.compute_scores, 0.0

    def time_model_call(*arguments: Any) -> torch.Tensor:
        nonlocal model_seconds
        start, scores = time.perf_counter(), compute_scores(*arguments)
        scores.sum().item()  # waits for the device
        model_seconds += time.perf_counter() - start
        return scores

    start = time.perf_counter()
    with (
        patch.object(Classifier, "compute_scores", time_model_call),
        warnings.catch_warnings(action="ignore"),
        redirect_stdout(StringIO()),
        redirect_stderr(StringIO()),
    ):
        work()
    seconds = time.perf_counter() - start
    return [feature, interface, f"{seconds:.1f}", f"{seconds - model_seconds:.1f}"]


def _iterate_cases(device: torch.device, is_large: bool) -> Iterator[Case]:
    def run_explain(options: str) -> None:
        options += f" --trainer.accelerator {device.type} --out {tempfile.mkdtemp(dir='.')}"
        run_command(build_parser().parse_args(options.split()))

    def load_example(name: str) -> tuple[nn.Module, str]:
        torch.manual_seed(0)
        torch.save((model := getattr(models, name)()).state_dict(), f"{name}.pt")
        options = f"--ckpt {name}.pt --model examples.models:{name} --output logits --frame given"
        return model.to(device), f"{options} --input input.npy"

    cloud = generate_room(50_000 if is_large else 1024)
    np.save("input.npy", cloud)
    (model, options), feature = load_example("Net"), f"A user's classifier, {len(cloud):,} points"
    classifier = Classifier(model, output="logits", card=ModelCard(frame="given"))
    yield feature, "library", partial(explain, classifier, cloud)
    yield feature, "command", partial(run_explain, options)
    yield feature, "callback", partial(_run_callback, classifier, cloud)

    cloud = generate_room(300_000 if is_large else 10_000)
    np.save("input.npy", cloud)
    (model, options), feature = load_example("Segmenter"), f"A region, {len(cloud):,} points"
    classifier = Classifier(model, output="logits", card=ModelCard(frame="given"))
    region = Region(centre=(2, 2.5, 0), radius=0.4)
    yield feature, "library", partial(explain, classifier, cloud, target=region)
    yield feature, "command", partial(run_explain, f"{options} --region 2 2.5 0 0.4")

    scan = np.tile(generate_street_scan(7)[0], (20 if is_large else 1, 1))
    scan += np.random.default_rng(0).normal(0, 0.01, scan.shape)
    np.save("input.npy", scan)
    detector = Detector(load_classifier(DETECTOR).to(device))
    feature = f"Boxes, {len(scan):,} points"
    options = f"--ckpt {DETECTOR} --input input.npy --up z --detect"
    yield feature, "library", partial(explain, detector, scan)
    yield feature, "command", partial(run_explain, options)
    yield feature, "callback", partial(_run_callback, detector, scan)

    model = load_classifier(CLASSIFIER).to(device)
    data = GeneratedShapes(classes=CLASSES, test_size=100 if is_large else 2, num_points=256)
    shapes, ball = data.split("test"), Region(centre=(0, 0, 0), radius=0.6)
    points, labels = shapes.points, shapes.labels
    for name, work in {
        "Removal": partial(evaluate_removal, model, points, ball),
        "Robustness": partial(evaluate_robustness, model, points, labels),
        "Tracing": partial(find_influential_samples, model, points[:8], points, labels),
    }.items():
        yield f"{name}, {len(points)} shapes", "library", work
    limit = 40 if is_large else 4
    options = f"--limit {limit} --remove 0 0 0 0.6 --robustness --training_data"
    yield f"`{options}`", "command", partial(run_explain, f"--ckpt {CLASSIFIER} {options}")


class _IdleModule(LightningModule):
    def validation_step(self, batch: object) -> None:
        """Only the callback has work to do."""


def _run_callback(classifier: Classifier, cloud: np.ndarray) -> None:
    callback = ExplainCallback(["rank"], 1, points=[cloud], classifier=lambda _: classifier)
    directory = Path(tempfile.mkdtemp(dir="."))
    trainer = Trainer(
        accelerator="cpu", callbacks=callback, logger=False, default_root_dir=directory
    )
    trainer.validate(_IdleModule(), [0])
    assert callback.results is not None
