"""Class-balanced means with confidence intervals, and paired tests against controls.

The results are plain dictionaries, so they round-trip through JSON.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NotRequired, TypedDict

import numpy as np
import scipy

from explainers.constants import PROTOCOLS, Protocol, Role
from explainers.results import Curves, ExplainedShape, Heatmap
from explainers.scenes.records import SceneObject

ALPHA = 0.05
"""The family-wise error rate of each kind of claim in one run."""
MIN_TEST_SHAPES = 4
"""With fewer shapes, a t-test depends too much on normality to support a claim."""
SKEW_ALLOWANCE = 1.5
"""Scores are skewed, which costs a t interval coverage of order 1/n. This widens it as much."""
MAX_LISTED = 20


class Estimate(TypedDict):
    """A mean and its confidence interval. The bounds are None for a single value."""

    mean: float
    low: float | None
    high: float | None


class MeanCurves(TypedDict):
    fractions: list[float]
    deletion: list[float]
    inserted_fractions: list[float]
    insertion: list[float]


class ClassScores(TypedDict):
    """Means over the counted shapes of one class."""

    index: int
    name: str
    shapes: int
    deletion_auc: float
    insertion_auc: float
    gap: float
    curves: MeanCurves


class ProtocolScores(TypedDict):
    """Means within each class, then over classes."""

    shapes: int
    deletion_auc: Estimate
    insertion_auc: Estimate
    gap: Estimate
    gap_over_random: Estimate | None
    control: NotRequired[str | None]
    """The control with the largest gap. This and the next two are not in format 1."""
    gap_over_control: NotRequired[Estimate | None]
    better_than_chance: NotRequired[bool | None]
    """Whether the gap significantly exceeds each control's. None if that was not tested."""
    curves: MeanCurves
    classes: list[ClassScores]


class MethodScores(TypedDict):
    """`evaluations` and the counts cover every shape; `protocols` only the counted ones."""

    role: Role
    shapes: int
    evaluations: float
    constant: int
    survives_smoothing: int
    unreliable: NotRequired[int]
    unreliable_shapes: NotRequired[list[str]]
    """The names of the first `MAX_LISTED`."""
    patch_tests: NotRequired[int]
    relied_on: NotRequired[int]
    protocols: dict[Protocol, ProtocolScores]


class Confusion(TypedDict):
    label: str
    predicted: str
    shapes: int


class Errors(TypedDict):
    """The misclassified shapes. Their heatmaps contrast the prediction with the label."""

    shapes: int
    pairs: list[Confusion]
    """In decreasing order of frequency."""
    methods: dict[str, MethodScores]
    """In log-odds, with each true class weighted equally."""


class Statistics(TypedDict):
    shapes: int
    counted: int
    left_out: dict[str, int]
    """The number of excluded shapes, by reason."""
    methods: dict[str, MethodScores]
    channels: NotRequired[dict[str, dict[str, float]]]
    """For each channel, the mean score `untouched`, `shuffled` and `zeroed`, over all shapes."""
    errors: NotRequired[Errors]
    outcomes: NotRequired[dict[str, int]]
    """For scans, the number of objects with each `SceneObject` outcome."""
    objects: NotRequired[dict[str, SceneObject]]
    """The first `MAX_LISTED` of them, by name."""


def estimate_mean(
    values: np.ndarray, classes: np.ndarray | None = None, alpha: float = ALPHA
) -> Estimate:
    """Return the mean of the class means, with a Student's t interval.

    Args:
        values: `(n,)` observations, one for each shape.
        classes: `(n,)` class indices. By default, all values belong to one class.
        alpha: One minus the interval's two-sided confidence level.
    """
    classes = np.zeros(len(values)) if classes is None else classes
    groups = [values[classes == index].astype(float) for index in np.unique(classes)]
    mean = float(np.mean([group.mean() for group in groups]))
    if len(values) == 1:
        return Estimate(mean=mean, low=None, high=None)
    terms = [(1 / len(g), g.var(ddof=1), len(g) - 1) for g in groups if len(g) > 1]
    # Classes with one shape have no variance estimate, so they share that of all values.
    terms.append((len(groups) - len(terms), values.var(ddof=1), len(values) - 1))
    weights, variances, freedoms = np.array(terms).T
    # Satterthwaite's degrees of freedom under equal variances (Bell and McCaffrey, 2002). With the
    # sample variances, they are too high whenever a small class has a low one by chance.
    freedom = weights.sum() ** 2 / (weights**2 / freedoms).sum()
    margin = scipy.stats.t.isf(alpha / 2, freedom) * np.sqrt(weights @ variances) / len(groups)
    margin *= 1 + SKEW_ALLOWANCE / (freedom + 1)
    return Estimate(mean=mean, low=float(mean - margin), high=float(mean + margin))


def is_significantly_positive(
    values: np.ndarray, classes: np.ndarray | None = None, test_count: int = 1
) -> bool:
    """Return whether `estimate_mean` is above 0, Bonferroni-corrected for `test_count` tests."""
    low = estimate_mean(values, classes, ALPHA / test_count)["low"]
    return len(values) >= MIN_TEST_SHAPES and low is not None and low > 0


def get_exclusion_reason(shape: ExplainedShape) -> str | None:
    """Return why the means exclude `shape`, or None if they include it."""
    if shape.misclassified:
        return "misclassified"
    if not any(heatmap.curves for heatmap in shape.heatmaps):
        return "not scored"
    return None if _are_finite(shape.heatmaps) else "scores not finite"


def _are_finite(heatmaps: list[Heatmap]) -> bool:
    return all(np.isfinite(c.gap) for heatmap in heatmaps for c in heatmap.curves.values())


class _ProtocolAccumulator:
    """Stores the AUCs of each shape, and one running sum of curves for each class."""

    def __init__(self, template: Curves) -> None:
        self._template = template
        self._rows = array("d")
        self._differences: dict[str, array] = defaultdict(lambda: array("d"))
        self._sums: dict[int, np.ndarray] = {}

    def add_curves(self, index: int, curves: Curves, controls: dict[str, Curves]) -> None:
        for name, control in controls.items():
            self._differences[name].extend((curves.gap - control.gap, index))
        self._rows.extend((index, curves.deletion_auc, curves.insertion_auc))
        joined = np.concatenate([curves.deletion, curves.insertion], dtype=float)
        self._sums[index] = self._sums.get(index, 0) + joined

    def compute_scores(self, class_names: Sequence[str], test_count: int) -> ProtocolScores:
        classes, deletion, insertion = np.reshape(self._rows, (-1, 3)).T
        gap = insertion - deletion
        masks = {index: classes == index for index in sorted(self._sums)}
        means = {index: self._sums[index] / mask.sum() for index, mask in masks.items()}
        paired = {name: np.reshape(rows, (-1, 2)).T for name, rows in self._differences.items()}
        differences = {name: estimate_mean(*columns) for name, columns in paired.items()}
        control = min(differences, key=lambda name: differences[name]["mean"], default=None)
        passed = [is_significantly_positive(d, c, test_count) for d, c in paired.values()]
        return ProtocolScores(
            shapes=len(gap),
            deletion_auc=estimate_mean(deletion, classes),
            insertion_auc=estimate_mean(insertion, classes),
            gap=estimate_mean(gap, classes),
            gap_over_random=differences.get("random"),
            control=control,
            gap_over_control=None if control is None else differences[control],
            better_than_chance=all(passed) if passed and len(gap) >= MIN_TEST_SHAPES else None,
            curves=self._split_curves(np.mean(list(means.values()), axis=0)),
            classes=[
                ClassScores(
                    index=index,
                    name=class_names[index],
                    shapes=int(mask.sum()),
                    deletion_auc=float(deletion[mask].mean()),
                    insertion_auc=float(insertion[mask].mean()),
                    gap=float(gap[mask].mean()),
                    curves=self._split_curves(means[index]),
                )
                for index, mask in masks.items()
            ],
        )

    def _split_curves(self, joined: np.ndarray) -> MeanCurves:
        deletion, insertion = np.split(joined, [len(self._template.deletion)])
        return MeanCurves(
            fractions=self._template.fractions.tolist(),
            deletion=deletion.tolist(),
            inserted_fractions=self._template.inserted_fractions.tolist(),
            insertion=insertion.tolist(),
        )


class _MethodAccumulator:
    """Accumulates the heatmaps of all methods, shape by shape."""

    def __init__(self) -> None:
        self._roles: dict[str, Role] = {}
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._unreliable: dict[str, list[str]] = defaultdict(list)
        self._protocols: dict[str, dict[Protocol, _ProtocolAccumulator]] = defaultdict(dict)

    def add_heatmaps(self, name: str, index: int, heatmaps: list[Heatmap], counted: bool) -> None:
        for heatmap in heatmaps:
            self._roles[heatmap.method] = heatmap.role
            self._unreliable[heatmap.method] += [name] * heatmap.unreliable
            self._counts[heatmap.method].update(shapes=1, patch_tests=int(bool(heatmap.patch_test)))
            for key in ("evaluations", "constant", "survives_smoothing", "relied_on"):
                self._counts[heatmap.method][key] += int(getattr(heatmap, key))
            controls = [h for h in heatmaps if h.role == "control" != heatmap.role]
            protocols = self._protocols[heatmap.method]
            for protocol, curves in heatmap.curves.items() if counted else ():
                paired = {h.method: h.curves[protocol] for h in controls if protocol in h.curves}
                accumulator = protocols.setdefault(protocol, _ProtocolAccumulator(curves))
                accumulator.add_curves(index, curves, paired)

    def compute_scores(self, class_names: Sequence[str]) -> dict[str, MethodScores]:
        test_count = sum(role != "control" for role in self._roles.values())
        return {
            method: MethodScores(
                role=self._roles[method],
                shapes=counts["shapes"],
                evaluations=counts["evaluations"] / counts["shapes"],
                constant=counts["constant"],
                survives_smoothing=counts["survives_smoothing"],
                unreliable=len(self._unreliable[method]),
                unreliable_shapes=self._unreliable[method][:MAX_LISTED],
                patch_tests=counts["patch_tests"],
                relied_on=counts["relied_on"],
                protocols={
                    protocol: accumulator.compute_scores(class_names, test_count)
                    for protocol, accumulator in self._protocols[method].items()
                },
            )
            for method, counts in self._counts.items()
        }


def summarise(shapes: Iterable[ExplainedShape], class_names: Sequence[str]) -> Statistics:
    """Compute the tables of `summary.json` in one pass, without retaining any shape.

    Args:
        shapes: The explained shapes. One without a label counts under its target class.
        class_names: The name of each class index.

    Returns:
        Each method's scores. Those of the misclassified shapes are under `errors`.
    """
    total = 0
    excluded: Counter[str] = Counter()
    methods, error_methods = _MethodAccumulator(), _MethodAccumulator()
    pairs: Counter[tuple[str, str]] = Counter()
    channels: dict[str, list[tuple[float, ...]]] = defaultdict(list)
    outcomes: Counter[str] = Counter()
    objects: dict[str, SceneObject] = {}
    for shape in shapes:
        total += 1
        if shape.scene:
            outcomes[shape.scene["outcome"]] += 1
            if len(objects) < MAX_LISTED:
                objects[shape.name] = shape.scene
        untouched = float(shape.probabilities[shape.target])
        for name, scores in shape.channels.items():
            channels[name].append((untouched, scores["shuffled"], scores["zeroed"]))
        if reason := get_exclusion_reason(shape):
            excluded[reason] += 1
        index = int(shape.target if shape.label is None else shape.label)
        methods.add_heatmaps(shape.name, index, shape.asked, counted=reason is None)
        if shape.misclassified:
            pairs[class_names[index], class_names[shape.predicted]] += 1
            contrasts = shape.get_heatmaps(shape.error_key)
            error_methods.add_heatmaps(shape.name, index, contrasts, counted=_are_finite(contrasts))
    keys = ("untouched", "shuffled", "zeroed")
    return Statistics(
        shapes=total,
        counted=total - excluded.total(),
        left_out=dict(sorted(excluded.items())),
        methods=methods.compute_scores(class_names),
        channels={
            name: dict(zip(keys, np.mean(rows, axis=0).tolist(), strict=True))
            for name, rows in channels.items()
        },
        errors=Errors(
            shapes=pairs.total(),
            pairs=[Confusion(label=a, predicted=b, shapes=n) for (a, b), n in pairs.most_common()],
            methods=error_methods.compute_scores(class_names),
        ),
        outcomes=dict(outcomes),
        objects=objects,
    )


def rank_methods(statistics: Statistics | Errors, protocol: Protocol = PROTOCOLS[0]) -> list[str]:
    """Return the method names by decreasing gap, with unscored methods last."""

    def get_gap(method: str) -> float:
        scores = statistics["methods"][method]["protocols"].get(protocol)
        return -np.inf if scores is None else scores["gap"]["mean"]

    return sorted(statistics["methods"], key=get_gap, reverse=True)
