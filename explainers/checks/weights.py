"""The model randomisation test of Adebayo et al. 2018."""

import copy

import numpy as np
import torch

from explainers.adapters.classifier import Classifier
from explainers.adapters.functions import CallableModel
from explainers.api import Model, Shapes, as_classifier
from explainers.checks.result import CheckResult, compute_maps, compute_spearman
from explainers.inputs.loading import prepare_samples
from explainers.registry import Methods
from pointlens.utils.errors import require

MAX_CORRELATION = 0.5


def check_weights(
    model: Model, points: Shapes, method: Methods = "rank", seed: int = 0
) -> list[CheckResult]:
    """Compare each map with that of a copy of the model whose weights are shuffled.

    Args:
        model: The model to explain.
        points: The shapes, in any form that `explain()` accepts.
        method: The method or methods to check.
        seed: The random seed.

    Returns:
        For each method, the rank correlation of the two maps on each shape.
    """
    classifier = as_classifier(model)
    trained, samples = compute_maps(classifier, prepare_samples(classifier, points), method, seed)
    untrained, _ = compute_maps(_shuffle_weights(classifier, seed), samples, method, seed)
    results = []
    for name, maps in trained.items():
        triples = zip(samples, maps, untrained[name], strict=True)
        values = {sample.name: _compute_agreement(a, b) for sample, a, b in triples}
        check, measure = "randomised weights", "rank correlation"
        results.append(CheckResult(check, name, measure, values, MAX_CORRELATION, False))
    return results


def _compute_agreement(a: np.ndarray, b: np.ndarray) -> float:
    """Return the rank correlation, or 1 for identical maps, including constant ones."""
    return 1.0 if np.array_equal(a, b) else compute_spearman(a, b)


def _shuffle_weights(classifier: Classifier, seed: int) -> Classifier:
    """Copy the model and permute each weight tensor, which preserves its distribution."""
    require(
        not isinstance(classifier.model, CallableModel),
        "The weights check requires `model` to be an nn.Module, not a function.",
    )
    model = copy.deepcopy(classifier.model)
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.dim() > 1:
                order = torch.randperm(weight.numel(), generator=generator).to(weight.device)
                weight.copy_(weight.flatten()[order].view_as(weight))
    return classifier.replace(model)
