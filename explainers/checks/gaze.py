"""Correlation with human gaze, as in the Grad-CAM paper. It does not measure faithfulness."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from explainers.api import Model, as_classifier
from explainers.checks.gaze_data import GazeMesh, View, read_gaze, read_saliency
from explainers.checks.result import CheckResult, compute_pearson, explain_unscored
from explainers.inputs.preprocessing import preprocess_shape
from explainers.registry import Methods

MIN_CORRELATION = 0.1
Correlation = Callable[[np.ndarray, View], float]


@dataclass(frozen=True)
class GazeResult(CheckResult):
    meshes: list[GazeMesh] = field(default_factory=list, repr=False, compare=False)
    maps: list[np.ndarray] = field(default_factory=list, repr=False, compare=False)
    """The method's value at each vertex of each mesh."""


def check_gaze(
    model: Model,
    folder: str | Path,
    method: Methods = "rank",
    seed: int = 0,
    *,
    visibility: bool = False,
    other_tools: Sequence[str | Path] = (),
) -> list[GazeResult]:
    """Correlate each map with the fixations on every vertex, for each mesh and view.

    Args:
        model: The model to explain.
        folder: The directory with the meshes and their fixations.
        method: The method or methods to check.
        seed: The random seed.
        visibility: Set hidden vertices to 0, as in the paper. Shared zeros correlate, so the
            threshold becomes a constant map's result, and a `visible gaze` check excludes them.
        other_tools: Directories with a saliency file for each mesh. Each counts as a method.

    Returns:
        For each check and method, the Pearson correlation in each view.
    """
    classifier = as_classifier(model)
    meshes = read_gaze(Path(folder), visibility)
    external = {str(tool): [read_saliency(Path(tool), m) for m in meshes] for tool in other_tools}
    samples = [preprocess_shape(classifier.card, mesh.name, mesh.shape, seed) for mesh in meshes]
    computed: dict[str, list[np.ndarray]] = {}
    for shape in explain_unscored(classifier, samples, method, seed):
        for heatmap in shape.heatmaps:
            computed.setdefault(heatmap.method, []).append(shape.input_saliency(heatmap))

    measures: dict[str, tuple[str, Correlation]] = {
        "gaze": ("Pearson correlation", _correlate_masked)
    }
    if visibility:
        measures["gaze"] = ("Pearson, hidden vertices as 0", _correlate_masked)
        measures["visible gaze"] = ("Pearson among visible vertices", _correlate_visible)
    results = []
    for check, (measure, correlate) in measures.items():
        ones = [np.ones(len(mesh.shape.vertices)) for mesh in meshes]
        baseline = np.mean(list(_correlate_views(correlate, meshes, ones).values()))
        threshold = max(MIN_CORRELATION, round(float(baseline), 3))
        for name, maps in (computed | external).items():
            values = _correlate_views(correlate, meshes, maps)
            results.append(GazeResult(check, name, measure, values, threshold, True, meshes, maps))
    return results


def _correlate_masked(saliency: np.ndarray, view: View) -> float:
    return compute_pearson(saliency * view.visibility, view.fixation * view.visibility)


def _correlate_visible(saliency: np.ndarray, view: View) -> float:
    visible = view.visibility > 0
    return compute_pearson(saliency[visible], view.fixation[visible]) if visible.any() else 0.0


def _correlate_views(
    correlate: Correlation, meshes: list[GazeMesh], maps: list[np.ndarray]
) -> dict[str, float]:
    return {
        view.name: correlate(saliency, view)
        for mesh, saliency in zip(meshes, maps, strict=True)
        for view in mesh.views
    }
