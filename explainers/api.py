"""`explain()`: from a model and shapes to scored heatmaps, in one call."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn

from explainers.adapters.classifier import Classifier
from explainers.analysis.aggregation import aggregate_explanations
from explainers.constants import PROTOCOLS, Protocol
from explainers.inputs.filtering import Names, SampleFilter
from explainers.inputs.loading import Targets, open_samples
from explainers.registry import Methods, resolve_methods
from explainers.results import Explanation
from explainers.runner import Runner
from explainers.scenes.detector import Detector
from point_geometry import Axis
from pointlens.utils.errors import require
from pointlens.utils.progress import Progress

Model = nn.Module | Classifier | Callable[..., Any]
Shapes = Any


def explain(
    model: Model,
    points: Shapes,
    method: Methods = "rank",
    target: Targets = None,
    seed: int = 0,
    *,
    labels: Any = None,
    classes: Names | None = None,
    errors: bool | Names = False,
    parts: bool | Sequence[str] = False,
    up: Axis | None = None,
    protocols: Sequence[Protocol] = PROTOCOLS,
    progress: bool | None = None,
) -> Explanation:
    """Show which points a model relies on, and score the answer.

    Args:
        model: A module, a function or a `Classifier`. It is left exactly as it was.
        points: `(N, 3 + C)` or `(B, N, 3 + C)`, NumPy or torch; torch-geometric data; a
            Pointcept dict; shape files and directories; a list of those, or a dict of them by
            name; or a DataLoader.
        method: A name or an `Explainer`, or several of them.
        target: A class by number or name, or a `Versus`, `Region`, `Similarity` or `Value`; for
            all shapes or for each. By default, the predicted class. For a `Detector`, a `Box`; by
            default, all detections. A single scan takes a list of boxes or regions.
        seed: With the shape itself, it sets every random choice.
        labels: The true classes. A misclassified shape is also explained for its label, and for
            the prediction against the label. For a scan, a directory of label files, its boxes,
            or a class for each point.
        classes: Explain only shapes of these classes: true ones, or without labels predicted ones.
        errors: Explain only misclassified shapes, as prediction against label: all of them, those
            of one true class, or those of a `(true, predicted)` pair.
        parts: Whether the points have a part label, in a `part` field or their last column. A
            list names the parts.
        up: The axis that points up in `points`, which is moved to the model's, if it records one.
        protocols: How to score each heatmap. `()` skips the scoring, and the findings.
        progress: Whether to show a bar. By default, in terminals and notebooks. False also
            hides the line that says what the model received.

    Returns:
        The heatmaps, their scores and the findings.

    Example:
        >>> result = explain(load_classifier("pretrained:dgcnn"), "chair.obj")
        >>> result.targets, result.saliency
    """
    classifier = as_classifier(model)
    runner = Runner(classifier, resolve_methods(method), seed, protocols)
    require(
        not (isinstance(classifier, Detector) and (classes or errors)),
        "`classes=...` and `errors=...` are for classifiers. Use `target=Box(...)`.",
    )
    chosen = SampleFilter.from_options(classes, errors, classifier.adapter.class_names)
    inputs = open_samples(classifier, points, target, labels, up, seed, bool(parts))
    samples = [sample.load() for sample in chosen.select(classifier, inputs, seed)]
    with Progress(len(samples), progress) as bar:
        shapes = replace(runner, progress=bar)(samples)
    names = (
        classifier.get_score_names(samples[0].target, len(shapes[0].probabilities))
        if shapes
        else ()
    )
    loaders = [partial(shapes.__getitem__, row) for row in range(len(shapes))]
    part_names = () if isinstance(parts, bool) else parts
    findings = (
        aggregate_explanations(classifier, loaders, names, part_names, seed)
        if protocols and any(shape.scene is None for shape in shapes)
        else None
    )
    return Explanation(shapes, names, findings)


def as_classifier(model: Model) -> Classifier:
    return model if isinstance(model, Classifier) else Classifier(model)
