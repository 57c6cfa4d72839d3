"""The result type and the helpers that all checks share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import rankdata

from explainers.adapters.classifier import Classifier
from explainers.inputs.sample import Sample
from explainers.registry import Methods, resolve_methods
from explainers.results import ExplainedShape
from explainers.runner import Runner
from explainers.targets import PREDICTION


@dataclass(frozen=True)
class CheckResult:
    """One check of one method. It passes if the mean of `values` reaches `threshold`."""

    check: str
    method: str
    measure: str
    values: dict[str, float]
    """The measure, by shape name."""
    threshold: float
    higher_passes: bool = True

    @property
    def mean(self) -> float:
        return float(np.mean(list(self.values.values())))

    @property
    def passed(self) -> bool:
        return self.mean >= self.threshold if self.higher_passes else self.mean <= self.threshold


def explain_unscored(
    classifier: Classifier, samples: Sequence[Sample], method: Methods, seed: int
) -> list[ExplainedShape]:
    """Explain each sample once for each method, without computing curves."""
    methods = resolve_methods(method)
    return Runner(classifier, methods, seed, protocols=(), explain_labels=False)(samples)


def compute_maps(
    classifier: Classifier, samples: Sequence[Sample], method: Methods, seed: int
) -> tuple[dict[str, list[np.ndarray]], list[Sample]]:
    """Return each method's saliency by sample, and the samples with their targets resolved."""
    shapes, names = explain_unscored(classifier, samples, method, seed), resolve_methods(method)
    maps = {name: [shape.heatmaps[i].saliency for shape in shapes] for i, name in enumerate(names)}
    return maps, [
        replace(sample, target=(sample.target or PREDICTION).with_index(shape.target))
        for sample, shape in zip(samples, shapes, strict=True)
    ]


def compute_pearson(a: np.ndarray, b: np.ndarray) -> float:
    """Return the Pearson correlation, or 0 if either input is constant."""
    return float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) and np.ptp(b) else 0.0


def compute_spearman(a: np.ndarray, b: np.ndarray) -> float:
    return compute_pearson(rankdata(a), rankdata(b))
