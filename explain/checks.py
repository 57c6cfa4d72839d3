"""Running the checks that the options select."""

from typing import TYPE_CHECKING

import numpy as np
from jsonargparse import Namespace

import datamodules
from explain.inputs import list_dataset_inputs
from explainers import Classifier, Explainer, checks
from explainers.inputs.sample import LazySample
from explainers.runner import Runner
from pointlens.utils.errors import PointLensError
from pointlens.utils.import_isolation import isolate_imports

if TYPE_CHECKING:
    from datamodules import ShapeDataModule
    from explainers.checks import CheckResult


def run_checks(
    options: Namespace, runner: Runner, inputs: list[LazySample], data: ShapeDataModule | None
) -> list[CheckResult]:
    """Run `options.checks` on `inputs`, or on `data` for the localisation check."""
    results: list[CheckResult] = []
    methods = list(runner.methods.values())
    for name, check in ("weights", checks.check_weights), ("stability", checks.check_stability):
        if name in options.checks:
            results += check(runner.classifier, [i.load() for i in inputs], methods, runner.seed)
    if "localisation" in options.checks:
        results += _check_localisation(options, runner, data)
    return results


@isolate_imports()
def _check_localisation(
    options: Namespace, runner: Runner, data: ShapeDataModule | None
) -> list[CheckResult]:
    """Check the generated classes that a single part determines, for their true class."""
    if not isinstance(data, datamodules.GeneratedShapes):
        raise PointLensError("The localisation check needs the known parts of GeneratedShapes.")
    parts = {data.class_names.index(k): part for k, part in datamodules.DECIDING_PARTS.items()}
    shapes = data.split("test")
    shapes = shapes.subset(np.flatnonzero(np.isin(shapes.labels, list(parts))))
    shapes = shapes.balanced(len(shapes) if options.all else options.limit, runner.seed)
    masks = np.asarray(shapes.parts) == np.array([[parts[label]] for label in shapes.labels])
    samples = [i.load() for i in list_dataset_inputs(data, shapes, runner.classifier, runner.seed)]
    labels = [sample.label or 0 for sample in samples]
    methods = list(runner.methods.values())
    return checks.check_localisation(
        runner.classifier, samples, masks, methods, labels, runner.seed
    )


def run_gaze_check(
    options: Namespace, classifier: Classifier, methods: dict[str, Explainer]
) -> list[CheckResult]:
    """Compare `methods` with the gaze data in `options.gaze`."""
    keywords = {"visibility": options.gaze_visibility, "other_tools": options.gaze_saliency}
    explainers = list(methods.values())
    return list(checks.check_gaze(classifier, options.gaze, explainers, options.seed, **keywords))
