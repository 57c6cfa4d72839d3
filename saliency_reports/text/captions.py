"""Captions that the report, the figures and the terminal fraction."""

import math
from collections.abc import Sequence

from explainers.constants import PROTOCOLS, Protocol
from explainers.metrics.statistics import Statistics
from explainers.results import ExplainedShape, Heatmap
from explainers.scenes.records import SceneObject
from saliency_reports.names import sanitize_text

MIN_DROP_FRACTION = 0.8
RELATIVE_TOLERANCE = 1e-5
MAX_LISTED_SHAPES = 3
_VERBS = {"dropping": "Removing", "smoothing": "Smoothing"}


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_score(value: float | None, is_probability: bool = True, sign: str = "") -> str:
    """Round a score or a gap for display. Pass `sign="+"` for a difference."""
    if value is None or not math.isfinite(value):
        return "–"
    return format(float(value), f"{sign}z{'.2f' if is_probability else '.3g'}").replace("-", "−")


def quote_name(name: str) -> str:
    return f"‘{sanitize_text(name, 40)}’"


def quote_class(class_names: Sequence[str], index: int) -> str:
    return quote_name(class_names[index])


def describe_target(heatmap: Heatmap, class_names: Sequence[str]) -> str:
    """Name the class that `heatmap` explains, and the one it is contrasted with, if any."""
    target = quote_class(class_names, heatmap.target)
    if heatmap.versus is None:
        return target
    return f"{target} rather than {quote_class(class_names, heatmap.versus)}"


def describe_prediction(shape: ExplainedShape, class_names: Sequence[str]) -> str:
    """Describe the model's output for the unperturbed shape."""
    if shape.scene:
        return describe_object(shape.scene)
    prediction = f"{quote_class(class_names, shape.predicted)} ({shape.probabilities.max():.2f})"
    if shape.kind == "region":
        return f"The region (green) is segmented as {prediction}."
    if shape.kind != "class":
        return f"The {shape.kind} is {shape.probabilities[0]:.3g}."
    if shape.label is None:
        return f"Classified as {prediction}."
    if not shape.misclassified:
        return f"Correctly classified as {prediction}."
    truth = f"{quote_class(class_names, shape.label)} ({shape.probabilities[shape.label]:.2f})"
    return f"Misclassified as {prediction}; the true class is {truth}."


def describe_object(scene: SceneObject) -> str:
    """Describe a detection, a miss or a region of a scan, and its dependence on its context."""
    name, score = quote_name(scene["class_name"]), f"{scene['score_name']} {scene['score']:.2f}"
    truth = quote_name(scene["true_class_name"] or "")
    text = {
        "detection": f"Detected as {name} ({score}).",
        "hit": f"Correctly detected as {name} ({score}).",
        "false_positive": f"False positive: {name} ({score}).",
        "miss": f"Missed {name} ({score}; {format_count(scene['point_count'], 'point')}).",
        "region": f"The region (green) is segmented as {name} ({score}).",
        "wrong_segment": f"Segmented as {name} ({score}); the true class is {truth}.",
    }[scene["outcome"]]
    if scene["recovered"] is not None:
        result = "A subset" if scene["recovered"] else "No tested subset"
        return f"{text} {result} of its context is detected (best: {scene['best_score']:.2f})."
    if (fraction := scene["outside_fraction"]) is not None:
        return f"{text} Without its surroundings, the score changes by {-fraction:+z.0%}."
    return text


def get_warning_label(heatmap: Heatmap) -> str | None:
    """Return a label if `heatmap` must not be read as evidence."""
    if heatmap.constant:
        return "constant map"
    return "unreliable" if heatmap.unreliable else "faint" if heatmap.faint else None


def format_heading(heatmap: Heatmap, class_names: Sequence[str]) -> str:
    target = describe_target(heatmap, class_names)
    if heatmap.role != "method":
        return f"{heatmap.method}: a {heatmap.role}, which ignores the model"
    if heatmap.relied_on and not heatmap.signed:
        return f"{heatmap.method}: what {target} relies on"
    return f"{heatmap.method}: map for {target}"


def describe_reliability(heatmap: Heatmap) -> str:
    """Describe the map's reliability, its effect size and its test against random patches."""
    sentences = []
    if heatmap.unreliable:
        sentences.append(f"Unreliable ({heatmap.reliability:.2f}): a repeated run would differ.")
    elif heatmap.reliability is not None:
        sentences.append(f"Reliability: {heatmap.reliability:.2f}.")
    if heatmap.scale is not None:
        unit = " (probability)" * heatmap.is_probability
        sentences.append(f"Effect size: {heatmap.scale:.2g}{unit}{', faint' * heatmap.faint}.")
    if test := heatmap.patch_test:
        contrast = format_score(test["contrast"], heatmap.is_probability)
        control = format_score(test["control"], heatmap.is_probability)
        result = "passed" if test["passed"] else "not passed"
        sentences.append(
            f"Random-patch test {result}: contrast {contrast}, random up to {control}."
        )
    return "" if heatmap.constant else " ".join(sentences)


def describe_deletion(
    heatmap: Heatmap, class_names: Sequence[str], protocol: Protocol | None = None
) -> str:
    """Describe the effect of deleting the most important points, and the least important."""
    target = describe_target(heatmap, class_names)
    protocol = protocol or next((name for name in PROTOCOLS if name in heatmap.curves), None)
    if heatmap.constant:
        return f"Constant map: no point matters more than another for {target}."
    if protocol not in heatmap.curves:
        return f"Map for {target}, not scored."
    curves, verb = heatmap.curves[protocol], _VERBS[protocol]
    scores = curves.deletion
    if heatmap.centred and (step := int(curves.insertion[::-1].argmax())):
        return (
            f"{verb} the most suppressive {curves.fractions[step]:.0%} of the points takes "
            f"{target} from {scores[0]:.2f} to {curves.score_without_least_important(step):.2f}."
        )
    target = "the log-odds" if heatmap.versus is not None else target
    # Deleting nearly all points lowers any score, so only the first half of the curve counts.
    step = (heatmap.is_probability and curves.min_deletion_step) or 0
    if not 0 < curves.fractions[step] <= 0.5:
        drops = scores[0] - scores[curves.fractions <= 0.5]
        step = int((drops >= MIN_DROP_FRACTION * drops.max()).argmax())
    fraction = f"{curves.fractions[step]:.0%}"
    if scores[0] - scores[step] <= RELATIVE_TOLERANCE * abs(scores[0]):
        return f"{verb} up to the most important half of the points does not lower {target}."
    control_score = curves.score_without_least_important(step)
    style = f".{max(2, -math.floor(math.log10(scores[0] - scores[step])))}f"
    return (
        f"{verb} the most important {fraction} of the points takes {target} from "
        f"{scores[0]:{style}} to {scores[step]:{style}}; the least important {fraction}, to "
        f"{control_score:{style}}."
    )


def describe_coverage(statistics: Statistics) -> str:
    """State how many shapes the means include, and why the others are excluded."""
    count, shapes = statistics["counted"], format_count(statistics["shapes"], "shape")
    reasons = ", ".join(f"{n:,} {reason}" for reason, n in statistics["left_out"].items())
    errors = statistics.get("errors")
    if errors and errors["methods"] and errors["shapes"] == statistics["shapes"]:
        return "Every shape is misclassified, so the scores are those of the errors."
    if not count:
        return f"No mean scores: {reasons or 'no shape was explained'}."
    text = f"Means include {count:,} of {shapes}, with each class weighted equally."
    if count == 1:
        text = "These scores are for one shape, so they have no intervals."
    return f"{text} Excluded: {reasons}." if reasons else text


def describe_channels(statistics: Statistics) -> list[str]:
    """Describe the score's dependence on each input channel."""
    return [
        f"With ‘{sanitize_text(name)}’ shuffled among the points, the mean score goes from "
        f"{scores['untouched']:.2f} to {scores['shuffled']:.2f}; "
        f"set to zero, to {scores['zeroed']:.2f}."
        for name, scores in statistics.get("channels", {}).items()
    ]


def list_warnings(statistics: Statistics) -> list[str]:
    """Count each method's maps that passed their test, are constant, or are unreliable."""
    passed, constant, unreliable = [], [], []
    for method, scores in statistics["methods"].items():
        name = sanitize_text(method)
        if count := scores.get("patch_tests"):
            passed.append(f"{name} on {scores['relied_on']:,} of {format_count(count, 'shape')}")
        if count := scores["constant"]:
            constant.append(f"{name} on {format_count(count, 'shape')}")
        if count := scores.get("unreliable"):
            shapes = list(
                map(sanitize_text, scores.get("unreliable_shapes", [])[:MAX_LISTED_SHAPES])
            )
            listed = ", ".join(shapes + ["…"] * (count > len(shapes)))
            unreliable.append(f"{name} on {format_count(count, 'shape')} ({listed})")
    titles = "Reliable maps that beat random patches", "Constant maps", "Unreliable maps"
    entries = zip(titles, (passed, constant, unreliable), strict=True)
    warnings = [f"{title}: {', '.join(texts)}." for title, texts in entries if texts]
    return warnings + ["A larger budget makes maps more reliable."] * bool(unreliable)
