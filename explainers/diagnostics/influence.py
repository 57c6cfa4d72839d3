"""Training samples that support or oppose a prediction, and labels that are probably wrong.

Influence is the cosine between last-layer gradients: TracIn (Pruthi et al. 2020) at the final
weights, normalised so that atypical samples with large gradients do not lead every list. Captum's
`TracInCPFast` calls the model directly and so bypasses the adapters; it is the tests' reference.
"""

import math
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot, pad
from torch.utils.data import DataLoader

from explainers.adapters.classifier import Classifier
from explainers.api import Model, Shapes, as_classifier
from explainers.diagnostics.removal import create_task
from explainers.inputs.batches import read_batch
from explainers.inputs.loading import Classes, Targets, prepare_samples
from explainers.inputs.sample import Sample
from explainers.targets import PREDICTION
from point_geometry import Axis, find_shape_files
from point_geometry.batch import PointBatch
from pointlens.utils.errors import require

CHUNK_SIZE = 256
"""Training samples in memory at a time."""


def find_influential_samples(
    model: Model,
    points: Shapes,
    train_points: Shapes,
    train_labels: Classes = None,
    target: Targets = None,
    *,
    up: Axis | None = None,
    seed: int = 0,
) -> np.ndarray:
    """Score how much each training sample supports each prediction, in one streamed pass.

    Args:
        model: A classifier, as in `explain`.
        points: The B inputs whose predictions are traced.
        train_points: T training inputs: an array, a list, shape files, or an unshuffled DataLoader.
        train_labels: Their classes, unless a DataLoader supplies them.
        target: A class or a `Versus`, for all inputs or for each. By default, the prediction.
        up: As in `explain`, for both sets of inputs.
        seed: Seeds the sampling.

    Returns:
        `(B, T)` scores from -1 to 1. Training on a sample with a positive score raises the target,
        and on one with a negative score lowers it.

    Example:
        >>> scores = find_influential_samples(model, cloud, train.points, train.labels)
        >>> (-scores[0]).argsort()[:10]
    """
    classifier = as_classifier(model)
    samples = prepare_samples(classifier, points, target, None, up, seed)
    chunks = _iterate_chunks(classifier, train_points, train_labels, up, seed)
    return trace_training_data(classifier, samples, chunks, seed)[0]


def find_mislabelled_samples(
    model: Model,
    train_points: Shapes,
    train_labels: Classes = None,
    *,
    up: Axis | None = None,
    seed: int = 0,
) -> np.ndarray:
    """Score how likely each training label is to be wrong, in one streamed pass.

    Args:
        model: A classifier. A label that it has memorised is not found.
        train_points: As in `find_influential_samples`.
        train_labels: As in `find_influential_samples`.
        up: As in `explain`.
        seed: Seeds the sampling.

    Returns:
        `(T,)` log-odds against each label. Above 0, the model finds the other classes likelier.
    """
    classifier = as_classifier(model)
    chunks = _iterate_chunks(classifier, train_points, train_labels, up, seed)
    return trace_training_data(classifier, [], chunks, seed)[1]


def trace_training_data(
    classifier: Classifier, samples: Sequence[Sample], chunks: Iterable[Sequence[Sample]], seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `(B, T)` influences, the log-odds against each label, and its top rival."""
    kinds = {(sample.target or PREDICTION).kind for sample in samples}
    require(kinds <= {"class"}, "Influence needs a class or a `Versus` as the target.")
    results = []
    with classifier.session(seed), _record_last_layer(classifier.model) as recorded:
        if samples:
            targets = [create_task(classifier, sample, seed).targets[0] for sample in samples]
            logits, query_features = _embed(classifier, samples, recorded)
            queries, _ = _compute_logit_gradients(logits, [target.index for target in targets])
            for row, target in enumerate(targets):
                if target.versus is not None:
                    pair = one_hot(torch.tensor([target.index, target.versus]), logits.shape[1])
                    queries[row] = (pair[0] - pair[1]) / math.sqrt(2)
        for chunk in chunks:
            labels = [sample.label for sample in chunk]
            require(None not in labels, "Every training sample needs a label in `train_labels`.")
            logits, features = _embed(classifier, chunk, recorded)
            gradients, log_odds = _compute_logit_gradients(logits, labels)
            # A linear layer's gradient is an outer product, so the cosine factorises.
            cosines = torch.empty(0, len(chunk))
            if samples:
                cosines = (queries @ gradients.T) * (query_features @ features.T)
            results.append((cosines, log_odds, gradients.argmin(1)))
    require(results, "train_points is empty.")
    influences, odds, rivals = (
        torch.cat(parts, -1).numpy() for parts in zip(*results, strict=True)
    )
    return influences, odds, rivals


def _iterate_chunks(
    classifier: Classifier, points: Any, labels: Any, up: Axis | None, seed: int
) -> Iterator[list[Sample]]:
    if isinstance(points, DataLoader):
        require(labels is None, "A DataLoader supplies its labels; leave train_labels unset.")
        for batch in points:
            clouds, labels = zip(*read_batch(batch), strict=True)
            yield prepare_samples(classifier, clouds, None, labels, up, seed)
        return
    points = find_shape_files([points]) if isinstance(points, str | os.PathLike) else points
    count, labels = len(points), labels.tolist() if hasattr(labels, "tolist") else labels
    require(np.shape(labels) == (count,), f"Expected {count} train_labels, not {np.shape(labels)}.")
    for start in range(0, count, CHUNK_SIZE):
        rows = slice(start, start + CHUNK_SIZE)
        yield prepare_samples(classifier, points[rows], None, labels[rows], up, seed)


@contextmanager
def _record_last_layer(model: nn.Module) -> Iterator[threading.local]:
    """Yield an object whose `input` is that of the last linear layer that this thread called."""
    recorded = threading.local()
    with ExitStack() as stack:
        for layer in model.modules():
            if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
                stack.enter_context(
                    layer.register_forward_pre_hook(lambda _, x: setattr(recorded, "input", x[0]))
                )
        yield recorded


def _embed(
    classifier: Classifier, samples: Sequence[Sample], recorded: threading.local
) -> tuple[Tensor, Tensor]:
    """Return the logits and the last layer's unit-length input, or the logits in its absence."""
    batch = PointBatch.pack([sample.cloud for sample in samples], classifier.device)
    class_counts = set()

    @torch.no_grad()
    def evaluate(rows: Tensor, call: list[int]) -> Tensor:
        clouds = classifier.adapter.pad(batch.select(rows, [batch.sizes[i] for i in call]))
        recorded.input = torch.empty(0)
        logits = classifier.adapter.forward_modules(clouds).get_logits("cloud")
        class_counts.add(logits.shape[1])
        features = recorded.input
        is_per_cloud = len(features) == len(clouds) and math.prod(features.shape[2:]) == 1
        features = features.flatten(1).float() if is_per_cloud else logits
        return torch.cat([logits, features], 1)[: len(call)]

    rows = classifier.map_calls(evaluate, batch.sizes, batch).cpu()
    require(rows.isfinite().all(), "The model returns NaN or infinity for this input.")
    logits, features = rows.tensor_split([class_counts.pop()], dim=1)
    return logits, normalize(pad(features, (0, 1), value=1))  # 1 is the input of the bias


def _compute_logit_gradients(logits: Tensor, labels: Sequence[Any]) -> tuple[Tensor, Tensor]:
    """Return the unit gradient of each label's log-probability, and the log-odds against it."""
    count = logits.shape[1]
    require(max(labels) < count, f"No class {max(labels)}; expected 0 to {count - 1}.")
    is_label = one_hot(torch.tensor(labels), count).bool()
    # The common factor 1 - p is omitted, as it underflows for a confident prediction.
    others = logits.masked_fill(is_label, -math.inf)
    return normalize(is_label.float() - others.softmax(1)), others.logsumexp(1) - logits[is_label]
