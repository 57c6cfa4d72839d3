"""The callback that explains a model while it trains."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from callbacks.collector import BatchSampleCollector, Split
from callbacks.explanation_run import ExplanationRun, Options
from callbacks.result_logging import log_confusion, log_errors, log_report
from callbacks.samples import ClassifierFactory, count_unpadded_rows, get_shape_datamodule
from callbacks.schedule import Schedule, has_validation
from explainers.constants import PROTOCOLS, Protocol
from explainers.explainer import Explainer
from explainers.registry import resolve_methods
from pointlens.utils.errors import require
from pointlens.utils.lightning_compatibility import add_unified_lightning_base
from saliency_reports import ResultFolder

log = logging.getLogger(__name__)


class ExplainCallback(Callback):
    """Explains the same class-balanced shapes at the end of validation, and logs the results."""

    def __init__(
        self,
        methods: Sequence[str | Explainer] = ("rank", "gradcam", "random"),
        shapes: int = 8,
        every_n_epochs: int | None = None,
        protocols: Sequence[Protocol] = PROTOCOLS,
        seed: int = 0,
        points: Any = None,
        labels: Any = None,
        classifier: ClassifierFactory | None = None,
    ) -> None:
        """Choose what is explained, and how often.

        Args:
            methods: Names, or explainers with their own settings.
            shapes: The number of validation or test shapes. 0 disables the callback.
            every_n_epochs: The interval. By default, one that keeps explaining under 5% of the
                training time. The last epoch is always explained.
            protocols: How each heatmap is scored.
            seed: Selects the shapes, and seeds the methods.
            points: Shapes to select from instead of the loader's, as `explain()` takes them.
            labels: The true classes of `points`.
            classifier: A function from the LightningModule to the `nn.Module`, `Classifier` or
                `Detector` to explain. By default, the module itself is explained.
        """
        require(shapes >= 0, f"explain.shapes is {shapes}; give 0 or more.")
        require(
            every_n_epochs is None or every_n_epochs >= 1,
            f"explain.every_n_epochs is {every_n_epochs}; give 1 or more. To explain nothing, "
            "set explain.shapes to 0.",
        )
        require(labels is None or points is not None, "labels= needs the points= that it labels.")
        require(
            classifier is None
            or (callable(classifier) and not isinstance(classifier, torch.nn.Module)),
            "classifier must be a function of the LightningModule, such as lambda m: m.net.",
        )
        add_unified_lightning_base(ExplainCallback, "Callback")  # if it was imported after us
        explainers = resolve_methods(methods)
        self.options = Options(explainers, shapes, protocols, seed, points, labels, classifier)
        self.every_n_epochs = every_n_epochs
        self.results: ResultFolder | None = None
        """The latest results, on rank zero."""
        self._suffix = ""
        """Distinguishes the directory and keys of a Trainer's second callback: "2", and so on."""
        self._reset()

    @property
    def state_key(self) -> str:
        return f"ExplainCallback{self._suffix}"

    def _reset(self) -> None:
        self._explained_epoch, self._schedule = 0, Schedule()
        self._fit_collector = BatchSampleCollector(self.options.shapes, self.options.seed)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        options = self.options
        if stage == "fit" and not trainer.global_step:  # a checkpoint is restored after this
            self._reset()
        index = [c for c in vars(trainer)["callbacks"] if isinstance(c, ExplainCallback)].index(
            self
        )
        self._suffix = str(index + 1) if index else ""
        self._root = Path(trainer.default_root_dir, f"explanations{self._suffix}")
        self._collector = self._fit_collector
        if stage != "fit":
            self._collector = BatchSampleCollector(options.shapes, options.seed)
        self.results, self._ended = None, False
        self._explained_version: dict[str, Any] | None = None
        self._confusion_prefix: str | None = None
        self._active = options.shapes > 0 and stage != "predict"
        forward = getattr(pl_module.forward, "__qualname__", None)
        if self._active and not options.classifier and forward == "LightningModule.forward":
            self._active = False
            if trainer.is_global_zero:
                log.error(
                    "ExplainCallback explains nothing, because %s has no forward(). Add one, or "
                    "name the network: ExplainCallback(classifier=lambda module: module.net).",
                    type(pl_module).__name__,
                )
        uses_loader = options.points is None and get_shape_datamodule(trainer) is None
        self._collecting = self._active and uses_loader

    # Not `state_dict`: Lightning refuses two such callbacks before `setup` can number them.
    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        state: dict[str, Any] = {"explained_epoch": self._explained_epoch}
        with log_errors("Saving the selected shapes"):  # a loader may never yield them again
            state["samples"] = self._fit_collector.save(self._root)
        checkpoint["callbacks"][self.state_key] = state

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        state = checkpoint["callbacks"].get(self.state_key, {})
        self._explained_epoch = state.get("explained_epoch", 0)
        with log_errors("Loading the selected shapes"):
            self._fit_collector.load(self._root, state.get("samples"))

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if self._active:
            self._schedule.count_batch(batch, batch_idx)
        if "val" not in self._collector.selections:  # training may end before any validation
            self._collect(trainer, "train", batch, batch_idx)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any
    ) -> None:
        if not trainer.sanity_checking:
            self._collect(trainer, "test" if trainer.testing else "val", *args, **kwargs)

    on_test_batch_start = on_validation_batch_start

    def _collect(
        self, trainer: Trainer, split: Split, batch: Any, index: int, loader_index: int = 0
    ) -> None:
        if not self._collecting:
            return
        if split == "train":
            loaders, lengths = trainer.train_dataloader, [trainer.num_training_batches]
        else:
            loaders = getattr(trainer, f"{split}_dataloaders")
            lengths = getattr(trainer, f"num_{split}_batches")
        prefix, limit = f"{split}{loader_index if len(lengths) > 1 else ''}", None
        if trainer.world_size > 1:
            prefix += f"_rank{trainer.global_rank}"
            limit = count_unpadded_rows(loaders, loader_index, index)
        self._collector.collect(split, batch, index, lengths[loader_index], prefix, limit)

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _reorder_callbacks(trainer, first=True)

    on_test_epoch_start = on_validation_epoch_start

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _reorder_callbacks(trainer, first=False)
        self._collector.freeze("train")
        if self._active and not has_validation(trainer) and get_shape_datamodule(trainer) is None:
            self._end_epoch(trainer, pl_module)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking or not self._active:
            return
        if trainer.state.fn == "fit":
            self._end_epoch(trainer, pl_module)
        else:
            run = self._create_run(trainer, pl_module, "test" if trainer.testing else "validate")
            pl_module.log_dict(self._execute(run), sync_dist=True)

    on_test_epoch_end = on_validation_epoch_end

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log_confusion(trainer, pl_module)
        if trainer.state.fn != "fit" and self.results:
            log_report(trainer, self.results, f"report{self._suffix}")

    on_test_end = on_validation_end

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Only now is the last epoch known, because training can stop early.
        self._ended = True
        if not self._active:
            return
        run = self._create_run(trainer, pl_module, f"epoch-{trainer.current_epoch:04}")
        is_stale = self._explained_epoch < trainer.current_epoch
        if trainer.strategy.broadcast(is_stale or run.version != self._explained_version):
            self._explained_epoch = trainer.current_epoch
            if trainer.ckpt_path:
                run.resume()
            if run.state.reported:
                self.results = run.results
                return
            scalars = self._execute(run)
            trainer.callback_metrics.update({k: torch.tensor(v) for k, v in scalars.items()})
            for logger in trainer.loggers if scalars else ():
                logger.log_metrics(scalars, trainer.global_step)
            self._log_confusion(trainer, pl_module)
        if self.results:
            log_report(trainer, self.results, f"report{self._suffix}")

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Restarting a finished run skips `on_train_end`, which a kill may have interrupted."""
        if self._active and trainer.ckpt_path and not self._ended:
            device = pl_module.device  # Lightning has already moved it off the accelerator
            self.on_train_end(trainer, pl_module.to(trainer.strategy.root_device))
            pl_module.to(device)

    def _end_epoch(self, trainer: Trainer, module: LightningModule) -> None:
        epoch = trainer.current_epoch + 1
        # Created even if it is not due: that freezes the samples and reports unreadable batches.
        run = self._create_run(trainer, module, f"epoch-{epoch:04}")
        elapsed, interval = epoch - self._explained_epoch, self.every_n_epochs
        shapes = self.options.shapes
        if elapsed >= interval if interval else self._schedule.is_due(trainer, shapes, elapsed):
            self._explained_epoch = epoch
            with self._schedule.time_explanation():
                module.log_dict(self._execute(run), sync_dist=True)

    def _get_split(self, trainer: Trainer) -> Split:
        if trainer.state.fn != "fit":
            return "test" if trainer.testing else "val"
        if self._collecting:
            validated = trainer.strategy.broadcast("val" in self._collector.selections)
        else:
            data = get_shape_datamodule(trainer)
            validated = has_validation(trainer) if data is None else data.val_fraction
        return "val" if validated else "train"

    def _create_run(self, trainer: Trainer, module: LightningModule, name: str) -> ExplanationRun:
        split = self._get_split(trainer)
        selection = self._collector.gather(split) if self._collecting else None
        path, prefix = self._root / name, split + self._suffix
        return ExplanationRun(self.options, trainer, module, split, path, prefix, selection)

    def _execute(self, run: ExplanationRun) -> dict[str, float]:
        scalars, self._explained_version = run.execute(self.results), run.version
        if scalars and run.results:
            self.results, self._confusion_prefix = run.results, run.prefix
        return scalars

    def _log_confusion(self, trainer: Trainer, module: LightningModule) -> None:
        """Call this one hook after a run: the module updates its counts after the callbacks."""
        prefix, self._confusion_prefix = self._confusion_prefix, None
        if prefix and self.results:
            log_confusion(trainer, module, self.results, prefix)


def _reorder_callbacks(trainer: Any, first: bool) -> None:
    """Run before other callbacks when evaluation ends, and after them when training ends.

    Weight averaging swaps its weights out in the first hook, and copies them in in the second.
    """
    trainer.callbacks = sorted(
        trainer.callbacks, key=lambda callback: isinstance(callback, ExplainCallback) != first
    )


add_unified_lightning_base(ExplainCallback, "Callback")
