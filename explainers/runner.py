"""Explaining and scoring preprocessed samples."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched, groupby

import numpy as np
from torch import Tensor

from explainers.adapters.classifier import Classifier
from explainers.adapters.outputs import Purpose
from explainers.constants import PROTOCOLS, Protocol
from explainers.explainer import Explainer
from explainers.heatmaps import compute_heatmaps
from explainers.inputs.sample import Sample
from explainers.metrics.channels import compute_channel_scores
from explainers.results import ExplainedShape, Heatmap, ModelInput, format_model_input
from explainers.scenes.runner import explain_scene
from explainers.targets import PREDICTED, PREDICTION, Target, Versus
from explainers.task import Task
from pointlens.utils.errors import require
from pointlens.utils.progress import Progress
from pointlens.utils.threads import prefetch
from smoothing.pyramid import build_pyramid

DEVICE_BATCH_SIZE = 128
MAX_BATCH_POINTS = 2**17
CLOUDS_PER_SAMPLE = 64
"""How much of a call one sample is expected to fill, when the user sets the calls' size."""


class _LazyPyramids:
    """A batch's pyramids, built when a method or a score first needs them."""

    def __init__(self, build: Callable[[Tensor], Tensor], points: Tensor) -> None:
        self._build, self._points, self._lock = build, points, threading.Lock()
        self.levels: Tensor | None = None

    def __call__(self) -> Tensor:
        with self._lock:
            if self.levels is None:
                self.levels = self._build(self._points)
        return self.levels


@dataclass(frozen=True)
class Runner:
    """Runs each method on each sample, and scores the maps."""

    classifier: Classifier
    methods: dict[str, Explainer]
    seed: int = 0
    protocols: Sequence[Protocol] = PROTOCOLS
    pyramids: Callable[[Tensor], Tensor] = build_pyramid
    explain_labels: bool = True
    """Whether a misclassified sample is also explained for its label, and against it."""
    progress: Progress | None = None
    on_method_error: Callable[[str, Exception], None] | None = None
    """If set, it receives a method's name and error, and the other methods still run."""

    def __post_init__(self) -> None:
        require(set(self.protocols) <= set(PROTOCOLS), f"protocols must be among {PROTOCOLS}.")
        require(0 <= self.seed < 2**32, f"seed is {self.seed}; expected 0 to 2**32 - 1.")

    @property
    def batch_size(self) -> int:
        """Samples that advance together. On a CPU, one is as fast, and exactly repeatable."""
        if self.classifier.device.type != "cpu":
            return DEVICE_BATCH_SIZE
        return max((self.classifier.batch_size or 0) // CLOUDS_PER_SAMPLE, 1)

    def __call__(self, samples: Sequence[Sample]) -> list[ExplainedShape]:
        def explain_and_count(batch: Sequence[Sample]) -> list[ExplainedShape]:
            shapes = self._explain(batch)
            if self.progress:
                self.progress.add(shapes=len(batch))
            return shapes

        with self.classifier.session(self.seed):
            batches = self.classifier.map(explain_and_count, self._split(samples))
        return [shape for batch in batches for shape in batch]

    def batch(self, samples: Sequence[Sample]) -> list[ExplainedShape]:
        """Explain samples on this thread, within the classifier's session."""
        return [shape for batch in self._split(samples) for shape in self._explain(batch)]

    def _split(self, samples: Sequence[Sample]) -> Iterator[Sequence[Sample]]:
        """Yield consecutive samples that can share a task."""

        def get_key(sample: Sample) -> tuple[int, Hashable]:
            region_size = sample.region and len(sample.region.index)
            target_key = (sample.target or PREDICTION).batch_key
            return len(sample.cloud.index), (*sample.cloud.channels, region_size, target_key)

        for (size, _), group in groupby(samples, get_key):
            count = max(min(self.batch_size, MAX_BATCH_POINTS // size), 1)
            yield from batched(group, count, strict=False)

    def _explain(self, samples: Sequence[Sample]) -> list[ExplainedShape]:
        targets = [sample.target or PREDICTION for sample in samples]
        if targets[0].is_scene:  # its batch_key is unique, so it is alone
            return explain_scene(self, samples[0])
        base = Task.from_samples(self.classifier, samples, targets, str(self.seed))
        pyramids = _LazyPyramids(self.pyramids, base.points)
        if "smoothing" in self.protocols and self.classifier.parallel:
            prefetch(pyramids)
        base = replace(base, pyramid=pyramids, progress=self.progress)
        unsigned = PREDICTION if targets[0].kind == "class" else targets[0]
        probabilities = self.classifier.predict(base.batch, unsigned).cpu().numpy()
        model_inputs = [self.describe_model_input(base, sample) for sample in samples]
        requested, *errors = self._resolve_targets(samples, probabilities)
        heatmaps: list[list[Heatmap]] = [[] for _ in samples]
        for by_row in filter(None, (requested, *errors)):
            task = base.select(by_row)
            scores = [float(probabilities[row, target.index]) for row, target in by_row.items()]
            for name, method in self.methods.items():
                try:
                    results = compute_heatmaps(name, method, task, self.protocols, scores)
                except Exception as error:
                    if self.on_method_error is None:
                        raise
                    self.on_method_error(name, error)
                    continue
                for row, heatmap in zip(by_row, results, strict=True):
                    heatmaps[row].append(heatmap)
        channels = compute_channel_scores(base.select(requested))
        levels = None if pyramids.levels is None else pyramids.levels.cpu().numpy()
        return [
            ExplainedShape(
                subject=sample,
                pyramid=None if levels is None else levels[row],
                probabilities=probabilities[row],
                target=requested[row].index,
                heatmaps=heatmaps[row],
                kind=targets[0].kind,
                channels=channels[row],
                versus=requested[row].versus,
                model_input=model_inputs[row],
            )
            for row, sample in enumerate(samples)
        ]

    def _resolve_targets(
        self, samples: Sequence[Sample], probabilities: np.ndarray
    ) -> list[dict[int, Target]]:
        """Return by row: the requested targets, and for errors the label and its contrast."""
        requested: dict[int, Target] = {}
        labels: dict[int, Target] = {}
        contrasts: dict[int, Target] = {}
        for row, (sample, scores) in enumerate(zip(samples, probabilities, strict=True)):
            target, label, last = sample.target or PREDICTION, sample.label, len(scores) - 1
            if target.index == PREDICTED:
                eligible = np.arange(len(scores)) != target.versus
                target = target.with_index(int(np.where(eligible, scores, -np.inf).argmax()))
            for index in target.index, target.versus or 0, label or 0:
                require(0 <= index <= last, f"No class {index}; expected 0 to {last}.")
            requested[row] = target
            if self.explain_labels and sample.target is None and label not in (None, target.index):
                labels[row] = target.with_index(label or 0)
                contrasts[row] = Versus(target.index, label)
        return [requested, labels, contrasts]

    def describe_model_input(self, task: Task, sample: Sample) -> ModelInput:
        """Return what the model receives and how its output is read. The first one is printed."""
        kind = task.targets[0].kind
        output: str = kind
        if kind in ("class", "region"):
            purpose: Purpose = "cloud" if kind == "class" else "points"
            output = task.classifier.adapter.get_spec(task.batch, purpose).describe()
        record = ModelInput(
            point_count=task.batch.sizes[0],
            frame=sample.frame or "given",
            up_axis=sample.up,
            channels=list(task.traits.channels),
            output=output,
        )
        if self.progress:
            self.progress.print_header(format_model_input(record))
        return record
