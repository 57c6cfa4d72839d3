"""Explaining one model's inputs into one result directory."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from jsonargparse import Namespace

import saliency_reports
from datamodules import PyramidCache
from explain.checks import run_checks
from explain.inputs import list_inputs, load_first_sample, match_inputs, open_dataset
from explain.models import LoadedModel, load_methods, load_model
from explain.monitor import RunMonitor
from explain.targets import find_score_names, load_target
from explain.terminal import console, print_checks, print_failure, print_summary
from explainers import Detector
from explainers.inputs.filtering import SampleFilter
from explainers.inputs.sample import Sample
from explainers.runner import Runner
from explainers.targets import ClassTarget
from point_geometry.arrays import stack_clouds
from pointlens.utils.errors import require
from pointlens.utils.fingerprint import (
    compute_fingerprint,
    hash_library_code,
    hash_user_code,
    record_user_code,
)
from pointlens.utils.tracking import WandbOptions, format_sync_hint
from saliency_reports import ResultFolder, Summary
from saliency_reports.pipeline import process_batches, run_pipeline
from smoothing.pyramid import build_pyramid

MAX_LISTED_INPUTS = 3


class Job:
    """One model with the dataset, target and methods that the options select."""

    def __init__(self, options: Namespace, device: torch.device, first: Job | None = None) -> None:
        """Load the model and select its inputs. With `first`, use the dataset of that job."""
        methods, model = load_methods(options), load_model(options, device)
        self.model: LoadedModel = replace(model, data=first.model.data) if first else model
        self.options, self.classifier, seed = options, model.classifier, options.seed
        # A GPU builds a pyramid faster than a disk stores it.
        is_cached = device.type == "cpu" or options.fill_cache
        pyramids = PyramidCache(required=options.fill_cache) if is_cached else build_pyramid
        self.runner = Runner(self.classifier, methods, seed, options.protocols, pyramids)
        is_scene = options.region or options.labels or isinstance(self.classifier, Detector)
        require(options.input or not is_scene, "Detections and regions need --input files.")
        needs_dataset = options.training_data or not options.input
        dataset = open_dataset(options, self.model) if needs_dataset else None
        self.data = None if options.input else dataset
        self.training_data = dataset if options.training_data else None
        errors = options.errors is not None and options.errors
        selection = SampleFilter.from_options(
            options.classes, errors, self.classifier.adapter.class_names
        )
        with record_user_code(model.source_files):  # a forward pass may import more files
            self.target = load_target(options, self.classifier)
            inputs = list_inputs(options, self.data, self.classifier, self.target, selection)
            sample = load_first_sample(inputs)
            self.class_names = find_score_names(self.classifier, sample, seed)
        limit = None if options.all or options.input else options.limit
        self.inputs = selection.select(self.classifier, inputs, seed, limit)

    def fill_cache(self) -> set[str]:
        """Cache the pyramids of the inputs, and return the names of those that failed."""

        def build_pyramids(runner: Runner, samples: list[Sample]) -> None:
            clouds = stack_clouds([sample.cloud for sample in samples], self.classifier.device)
            runner.pyramids(clouds.positions)

        failures = process_batches(self.inputs, self.runner, build_pyramids, print_failure)
        console.print(f"{len(self.inputs) - len(failures)} pyramids are in {PyramidCache().folder}")
        return set(failures)

    def run(self, output_directory: Path, first_directory: Path | None = None) -> set[str]:
        """Explain the inputs, write the report, and return the names of the inputs that failed.

        In a comparison, `first_directory` is the output directory of the first model.
        """
        options = self.options
        colormap = options.colormap or saliency_reports.DEFAULT_COLORMAP
        settings, reference = self._collect_settings(), None
        if first_directory and first_directory != output_directory:
            reference = ResultFolder.open(first_directory)
            settings["first"] = reference.settings
            self.inputs = match_inputs(reference, self.inputs)
        results = ResultFolder(output_directory, self.class_names, settings, colormap)
        reference = reference or (results if first_directory else None)

        def add_diagnostics(failures: Mapping[str, str]) -> None:
            if options.remove or options.robustness or options.training_data or reference:
                from explain.diagnostics import run_diagnostics  # slow to import

                explained = [item for item in self.inputs if item.name not in failures]
                run_diagnostics(
                    options,
                    self.classifier,
                    explained,
                    results,
                    data=self.data,
                    training_data=self.training_data,
                    reference=reference,
                )

        with RunMonitor(options, self.runner, self.class_names, len(self.inputs)) as monitor:
            summary = run_pipeline(
                self.inputs,
                replace(self.runner, progress=monitor),
                results,
                part_names=self.data.part_names if self.data else options.parts or (),
                about=self._describe_sources(),
                on_saved=monitor.print_shape,
                on_failure=print_failure,
                before_report=add_diagnostics,
            )
        if summary is None:  # not rank zero
            return set()
        print_summary(results, summary)
        _log_to_wandb(WandbOptions(**options.wandb.as_dict()), results, summary)
        if options.checks:
            explained = [item for item in self.inputs if item.name not in summary["failures"]]
            print_checks(run_checks(options, self.runner, explained, self.data), results.path)
        return set(summary["failures"])

    def _collect_settings(self) -> dict[str, Any]:
        options, target = self.options, self.target
        return self.model.settings | {
            "methods": {name: method.settings() for name, method in self.runner.methods.items()},
            "target": target.index if type(target) is ClassTarget else compute_fingerprint(target),
            "detector": isinstance(self.classifier, Detector),
            "errors": options.errors is not None,
            "parts": options.parts is not None,
            "protocols": sorted(options.protocols),
            "seed": options.seed,
            "model_code": hash_user_code(*self.model.source_files),
            "pointlens": hash_library_code(),
        }

    def _describe_sources(self) -> dict[str, str]:
        """Name the model and the data without directories, because reports are shared."""
        options, names = self.options, [Path(path).name for path in self.options.input or ()]
        files = ", ".join(names[:MAX_LISTED_INPUTS])
        files += " and others" * (len(names) > MAX_LISTED_INPUTS)
        model = f"{options.model.rpartition(':')[2]} with " if options.model else ""
        data = files or f"the test set of {type(self.data).__name__}"
        return {"model": model + Path(options.ckpt).name, "data": data}


def _log_to_wandb(wandb_options: WandbOptions, results: ResultFolder, summary: Summary) -> None:
    if wandb_options.mode == "disabled":
        return
    arguments = wandb_options.prepare(results.path)
    import wandb

    with wandb.init(job_type="explain", config=results.settings, **arguments) as run:
        run.log(
            saliency_reports.scalar_metrics(summary, "explain")
            | saliency_reports.wandb_media(results, summary, "explain")
            | {"report": saliency_reports.wandb_report(results)}
        )
    console.print(format_sync_hint(results.path))
