"""One explanation run: all ranks explain their shard, and rank zero stores the results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningModule, Trainer

from callbacks.collector import Selection, Split, select_balanced
from callbacks.result_logging import log_error, log_errors, log_results
from callbacks.run_directories import RunState, find_run, hash_weights
from callbacks.samples import (
    ClassifierFactory,
    build_classifier,
    build_loader_sample,
    get_shape_datamodule,
)
from explainers.adapters.classifier import Classifier
from explainers.adapters.isolation import isolate_model
from explainers.constants import Protocol
from explainers.explainer import Explainer
from explainers.inputs.loading import prepare_samples
from explainers.inputs.sample import Sample
from explainers.results import ExplainedShape
from explainers.runner import Runner
from pointlens.utils.directories import create_unique_directory
from pointlens.utils.distributed import gather_objects, get_local_shard
from pointlens.utils.fingerprint import hash_library_code
from saliency_reports import ResultFolder
from saliency_reports.reanalysis import compute_findings
from saliency_reports.storage.records import get_input_name


@dataclass(frozen=True)
class Options:
    """The arguments of `ExplainCallback` that every run uses."""

    methods: dict[str, Explainer]
    shapes: int
    protocols: Sequence[Protocol]
    seed: int
    points: Any
    labels: Any
    classifier: ClassifierFactory | None


@dataclass
class ExplanationRun:
    """Every rank must make the same calls, whatever fails and however few samples it has."""

    options: Options
    trainer: Trainer
    module: LightningModule
    split: Split
    path: Path
    """The result directory. It gains a number if it exists."""
    prefix: str
    """Of the logged keys."""
    selection: Selection | None
    """A loader's samples. None if they come from `points` or from a `ShapeDataModule`."""
    results: ResultFolder | None = None
    """Set on rank zero only."""
    state: RunState = RunState()  # noqa: RUF009 (immutable)

    @cached_property
    def version(self) -> dict[str, Any]:
        """Identifies the weights."""
        version: dict[str, Any] = {"step": self.trainer.global_step, "weights": None}
        with log_errors("Hashing the weights"):
            version["weights"] = hash_weights(self.module)
        return version

    @property
    def settings(self) -> dict[str, Any]:
        return self.version | {
            "methods": {name: method.settings() for name, method in self.options.methods.items()},
            "protocols": self.options.protocols,
            "shapes": self.options.shapes,
            "seed": self.options.seed,
            "pointlens": hash_library_code(),
        }

    def resume(self) -> None:
        """Adopt the results that a killed process stored for these weights."""
        if self.trainer.is_global_zero:
            with log_errors("Reading the stored explanations"):
                self.results, self.state = find_run(self.path.parent, self.settings)
        self.state = self.trainer.strategy.broadcast(self.state)

    def execute(self, previous: ResultFolder | None) -> dict[str, float]:
        """Explain and store what is missing. Return the scalars, some relative to `previous`."""
        shard, scalars = None, {}
        # Isolated, because the user's `classifier` function may draw random numbers too.
        with log_errors("Explaining"), isolate_model(self.module, self.module.device):
            data = get_shape_datamodule(self.trainer)
            classifier = build_classifier(self.module, self.options.classifier, data)
            shard = self._explain_shard(classifier, data)
        shards = gather_objects(shard)
        if self.trainer.is_global_zero and None not in shards:
            with log_errors("Saving the explanations"):
                self._save(classifier, [shape for shard in shards for shape in shard or ()], data)
                if self.results:
                    scalars = log_results(self.trainer, self.results, previous, self.prefix)
        return self.trainer.strategy.broadcast(scalars)

    def _explain_shard(self, classifier: Classifier, data: Any) -> list[ExplainedShape]:
        samples = [] if self.state.explained else self._load_samples(classifier, data)
        missing = [sample for sample in samples if sample.name not in self.state.names]
        options, errors = self.options, dict[str, Exception]()
        runner = Runner(
            classifier,
            options.methods,
            options.seed,
            options.protocols,
            on_method_error=errors.__setitem__,
        )
        shapes = runner(get_local_shard(missing))
        for name, error in errors.items():
            log_error(f"The method {name}", error)
        # A target may refer to the model, and must not be sent to other ranks.
        return [replace(s, subject=replace(s.subject, target=None)) for s in shapes if s.heatmaps]

    def _load_samples(self, classifier: Classifier, data: Any) -> list[Sample]:
        options, card = self.options, classifier.card
        if self.selection is not None:
            classifier.adapter.evidence |= self.selection.evidence
            build = partial(build_loader_sample, classifier)
            return [build(name, *item) for name, item in self.selection.items.items()]
        if options.points is None:
            shapes = data.split(self.split).balanced(options.shapes, options.seed)
            return [shapes.get_sample(row, card, data.up_axis) for row in range(len(shapes))]
        samples = prepare_samples(
            classifier, options.points, labels=options.labels, seed=options.seed
        )
        items = {sample.name: (sample, sample.label) for sample in samples}
        return [
            sample for sample, _ in select_balanced(items, options.shapes, options.seed).values()
        ]

    def _save(self, classifier: Classifier, shapes: list[ExplainedShape], data: Any) -> None:
        if shapes and self.results is None:
            class_names = classifier.get_score_names(None, len(shapes[0].probabilities))
            path = create_unique_directory(self.path.parent, self.path.name)
            self.results = ResultFolder(path, class_names, self.settings)
        if self.results:
            for name, group in groupby(shapes, get_input_name):
                self.results.add_input(name, list(group), f"step {self.trainer.global_step}")
            with log_errors("Analysing"), isolate_model(self.module, self.module.device):
                compute_findings(self.results, classifier, data.part_names if data else ())
