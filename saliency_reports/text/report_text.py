"""Text that only the HTML report uses."""

import inspect
from collections.abc import Sequence
from typing import Any

from explainers.constants import METHOD_NAMES, Protocol
from explainers.registry import create_method
from explainers.results import Heatmap
from saliency_reports.names import sanitize_text
from saliency_reports.storage.formats import Summary
from saliency_reports.text.captions import (
    describe_deletion,
    describe_target,
    format_count,
    format_score,
    quote_class,
)

PROTOCOL_NOTES = {
    "dropping": "Points are removed in the map’s order. This measures what the model needs.",
    "smoothing": "Points are smoothed away in the map’s order. They leave the surface, which can "
    "lower a score by itself, so this measures what disturbs the model.",
}
STEP_NOTES = {
    "dropping": {
        "deletion": {
            "verb": "removed",
            "note": "The slider removes each map’s most important points first. "
            "A good map loses the score early.",
        },
        "insertion": {
            "verb": "kept",
            "note": "The slider keeps only each map’s most important points. "
            "A good map needs few of them to reach the score.",
        },
    },
    "smoothing": {
        "deletion": {
            "verb": "smoothed",
            "note": "The slider smooths each map’s most important points first, which moves them "
            "off the surface. A good map loses the score early.",
        },
        "insertion": {
            "verb": "intact",
            "note": "The slider smooths all but each map’s most important points. "
            "A good map needs few of them to reach the score.",
        },
    },
}
ROLE_LABELS = {"method": "", "control": "control", "comparator": "ignores the model"}
WARNING_NOTES = {
    "constant map": "means that every point has the same value. It is drawn grey.",
    "unreliable": "means that a repeated run would give a different map. It is drawn faded.",
    "faint": "means that the map’s effect size is negligible. It is drawn faded.",
}


def describe_method(method: str, format_version: int) -> str:
    """Return the first paragraph of the method's docstring."""
    name = method if method in METHOD_NAMES else method.rstrip("0123456789").removesuffix("_")
    if format_version == 1 and name == "rank":
        name = "smooth_rank"  # renamed in format 2
    if name not in METHOD_NAMES:
        return "A method that is not part of PointLens."
    explainer = type(create_method(name))
    text = " ".join((inspect.getdoc(explainer) or "").partition("\n\n")[0].split())
    return {"control": "A control. ", "comparator": "Ignores the model. "}.get(
        explainer.role, ""
    ) + text


def get_run_description(summary: Summary) -> dict[str, str]:
    """Return the `model` and `data` descriptions that the run recorded."""
    settings, description = summary["settings"], {}
    if isinstance(model := settings.get("model"), list) and model:
        description["model"] = str(model[0])
    elif "checkpoint" in settings:
        description["model"] = f"the checkpoint with digest {settings['checkpoint']!s:.12}"
    elif "step" in settings:
        description["model"] = f"the model at training step {settings['step']}"
    recorded: dict[str, Any] = dict(summary)
    return description | recorded.get("about", {})


def describe_run(summary: Summary, labelled: int, error_count: int) -> str:
    """Name the model and the data, and give the model's accuracy."""
    description = {key: sanitize_text(text) for key, text in get_run_description(summary).items()}
    shapes = format_count(summary["shapes"], "shape")
    if isinstance(points := summary["settings"].get("num_points"), int):
        shapes += f" of {points:,} points"
    data = f" from {description['data']}" if description.get("data") else ""
    text = f"This report explains {description.get('model') or 'a model'} on {shapes}{data}."
    if labelled > 1:
        which = "them" if labelled == summary["shapes"] else f"the {labelled:,} with a label"
        correct = f"{labelled - error_count:,}" if error_count else "all"
        verdict = f"classifies {correct} of {which} correctly"
        text += f" It {f'misclassifies all of {which}' if error_count == labelled else verdict}."
    return text


def describe_sign(heatmap: Heatmap, class_names: Sequence[str]) -> str:
    if heatmap.versus is None:
        return "Negative values mark points that suppress the detection." * heatmap.centred
    target, versus = (quote_class(class_names, index) for index in (heatmap.target, heatmap.versus))
    return (
        f"Positive values support {target}, and negative values support {versus}. "
        f"The log-odds are above 0 while the model prefers {target}."
    )


def describe_insertion(heatmap: Heatmap, class_names: Sequence[str], protocol: Protocol) -> str:
    """Describe the score with only the most important points, and only the least important."""
    if heatmap.constant:
        return describe_deletion(heatmap, class_names, protocol)
    curves = heatmap.curves[protocol]
    half = int(abs(curves.inserted_fractions - 0.5).argmin())
    minimum = curves.min_insertion_step if heatmap.is_probability else None
    step = minimum if minimum is not None and curves.inserted_fractions[minimum] > 0 else half
    step = min(step, half)
    top, whole, bottom = (
        format_score(score, heatmap.is_probability)
        for score in (curves.insertion[step], curves.insertion[-1], curves.deletion[-1 - step])
    )
    fraction = f"{curves.inserted_fractions[step]:.0%}"
    subject = (
        "the log-odds are"
        if heatmap.versus is not None
        else f"{describe_target(heatmap, class_names)} scores"
    )
    return (
        f"With only the most important {fraction} of the points "
        f"{STEP_NOTES[protocol]['insertion']['verb']}, {subject} {top}, against {whole} for the "
        f"whole shape; with the least important {fraction}, {bottom}."
    )
