"""Computes the findings of a result directory from its records."""

import os
from collections.abc import Sequence
from functools import partial

import numpy as np

from explainers.adapters.classifier import Classifier
from explainers.analysis.aggregation import aggregate_explanations
from explainers.analysis.findings import Findings
from explainers.api import Model, as_classifier
from pointlens.utils.errors import require
from saliency_reports.reporting import finish_results
from saliency_reports.storage.directory import ResultFolder
from saliency_reports.storage.formats import load_summary

CHECKED_SHAPE_COUNT = 8
PROBABILITY_TOLERANCE = 0.02
LOG_PROBABILITY_TOLERANCE = 0.1
"""Confident models agree on the probabilities, but not on the logarithms of the small ones."""


def compute_findings(
    results: ResultFolder, classifier: Classifier, part_names: Sequence[str] = ()
) -> Findings:
    """Aggregate the stored shapes into findings, and store and return those."""
    loaders = [partial(record.load, geometry=False) for record in results.records()]
    seed = results.settings.get("seed", 0)
    findings = aggregate_explanations(classifier, loaders, results.class_names, part_names, seed)
    results.save_findings(findings)
    return findings


def analyse(folder: str | os.PathLike[str], model: Model, parts: Sequence[str] = ()) -> Findings:
    """Find what recurs in stored results, and add that to their summary and report.

    Args:
        folder: Results of any format version. No shape is explained again.
        model: The model that they explain. Another one is refused.
        parts: Names for the shapes' part labels. By default, those of the stored findings.

    Returns:
        The findings, as written to `findings.json`.
    """
    results, classifier = ResultFolder.open(os.fspath(folder)), as_classifier(model)
    _require_same_model(results, classifier)
    findings = compute_findings(results, classifier, parts or _read_part_names(results))
    path = results.path / "summary.json"
    summary = load_summary(path) if path.exists() else None
    finish_results(results, summary and summary["failures"], about=summary and summary.get("about"))
    return findings


def _require_same_model(results: ResultFolder, classifier: Classifier) -> None:
    records = results.records()
    require(records, f"{results.path} holds no intact result.")
    stride = max(len(records) // CHECKED_SHAPE_COUNT, 1)  # names are often sorted by class
    shapes = [record.load(geometry=False) for record in records[::stride]]
    require(shapes[0].kind == "class", "Only the results of a classifier can be analysed.")
    with classifier.session(results.settings.get("seed", 0)):
        actual = classifier.predict([shape.subject.cloud for shape in shapes]).cpu().numpy()
    expected = np.array([shape.probabilities for shape in shapes])
    message = (
        f"This model does not give the predictions in {results.path}. Analyse results with the "
        "model that they explain."
    )
    require(actual.shape == expected.shape, message)
    logarithms = np.log(np.stack([actual, expected]).clip(1e-30))
    # The median tolerates a shape whose neighbour search breaks a tie differently.
    log_error = np.median(np.ptp(logarithms, axis=0).max(1))
    error = np.abs(actual - expected).max()
    require(error < PROBABILITY_TOLERANCE and log_error < LOG_PROBABILITY_TOLERANCE, message)


def _read_part_names(results: ResultFolder) -> Sequence[str]:
    stored = results.load_analysis("findings") or {"groups": []}
    names = {part["name"] for group in stored["groups"] for part in group["parts"]}
    require(
        "part_names" in stored or all(name.removeprefix("part ").isdecimal() for name in names),
        f"The findings in {results.path} name parts, such as {min(names, default='')!r}, but an "
        "earlier version did not store the list of names. Pass `parts=...` again.",
    )
    return stored.get("part_names", ())
