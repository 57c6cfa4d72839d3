"""Descriptions of findings, for the terminal, the report and the contact sheets."""

from collections.abc import Sequence

import numpy as np

from explainers.analysis.findings import (
    MIN_CLASS_SHAPES,
    MIN_OTHER_SHAPES,
    ClassComparison,
    Group,
    RecurringRegion,
    Removal,
    Shortcut,
)
from explainers.metrics.statistics import MIN_TEST_SHAPES
from saliency_reports.names import sanitize_text
from saliency_reports.storage.formats import Summary
from saliency_reports.text.captions import format_count, format_score, quote_name

MAX_LISTED = 3


def format_shortcut_title(shortcut: Shortcut) -> str:
    return f"Shortcut to {quote_name(shortcut['class'])}: {shortcut['description']}"


def describe_shortcut(shortcut: Shortcut) -> str:
    name, count = quote_name(shortcut["class"]), shortcut["hosts"]
    return (
        f"Removing these {shortcut['points']} points loses {name} on {shortcut['lost_on']} of "
        f"{shortcut['shapes']} shapes; adding them turns {shortcut['turned'] / count:.0%} of "
        f"{count} other shapes into {name}, against {shortcut['ordinary_turned'] / count:.0%} for "
        "a random patch."
    )


def describe_shortcut_coverage(summary: Summary) -> str:
    """State how many classes were tested, if a run on several shapes found no shortcut."""
    tested = summary.get("tested_for_shortcuts", [])
    if summary.get("shortcuts") or (not tested and summary["counted"] < MIN_OTHER_SHAPES):
        return ""
    if tested:
        classes = "1 class" if len(tested) == 1 else f"{len(tested)} classes"
        return f"No shortcut was confirmed in the {classes} that could be tested."
    return (
        f"No class was tested for a shortcut. That needs {MIN_CLASS_SHAPES} shapes of the class "
        f"with reliable maps, and {MIN_OTHER_SHAPES} shapes of other classes."
    )


def describe_confusions(summary: Summary) -> str:
    errors = summary.get("errors")
    if not errors or not errors["shapes"]:
        return ""
    pairs = errors["pairs"][:MAX_LISTED]
    texts = [
        f"{pair['shapes']} {quote_name(pair['label'])} taken for {quote_name(pair['predicted'])}"
        for pair in pairs
    ]
    if remaining := errors["shapes"] - sum(pair["shapes"] for pair in pairs):
        texts.append(format_count(remaining, "other"))
    return f"Errors: {', '.join(texts)}."


def has_passed(group: Group) -> bool:
    return group["top"].get("passed", False)


def select_reported_groups(groups: Sequence[Group]) -> list[Group]:
    """Return the groups that passed their test, and then those with only part measurements."""
    reported = [group for group in groups if has_passed(group) or group["parts"]]
    return sorted(reported, key=has_passed, reverse=True)


def describe_group_coverage(groups: Sequence[Group]) -> str:
    """State how many groups are not reported, and why."""
    if any("passed" not in group["top"] for group in groups):
        return "The stored findings predate the significance test. Analyse the results again."
    failed = [group for group in groups if not has_passed(group) and len(group["shapes"]) > 1]
    if not failed:
        return ""
    return (
        f"No finding for {len(failed)} of {len(groups)} classes and confusions: they have too few "
        "shapes, or their important points matter no more than random patches."
    )


def format_group_title(group: Group) -> str:
    target = quote_name(group["target"])
    if not has_passed(group):
        return f"The parts of {target}"
    if group["versus"] is None:
        return f"What {target} relies on"
    if group["mistaken"]:
        return f"Why {quote_name(group['versus'])} is taken for {target}"
    return f"Why {target} rather than {quote_name(group['versus'])}"


def describe_group(group: Group) -> str:
    """Describe the group's score and the effect of removing each map's most important points."""
    shapes, target = format_count(len(group["shapes"]), "shape"), quote_name(group["target"])
    text = f"On {shapes}, {target} scores {group['score']:.2f}."
    points = f"the most important quarter of each {sanitize_text(group['method'])} map"
    if group["versus"] is not None:
        points = f"the {group['top']['size']:.0%} of the points that support it"
    effect = f" Removing {points} {_describe_effect(group, group['top'])}."
    return text + effect if has_passed(group) else text


def describe_regions(group: Group) -> list[tuple[RecurringRegion, str]]:
    """Return each region that passed with its description. The one supporting `versus` is last."""
    described = []
    for region in (*group["regions"], group["against"]):
        if region and region.get("passed"):
            subject = region["description"].capitalize()
            if group["versus"] is not None:
                name = group["versus"] if region is group["against"] else group["target"]
                subject = f"For {quote_name(name)}: {region['description']}"
            effect = f"that {region['size']:.0%} of the points {_describe_effect(group, region)}"
            text = f"{subject}, on {region['share']:.0%} of the shapes. Removing {effect}."
            described.append((region, text))
    return described


def _format_changes(removal: Removal) -> tuple[str, str]:
    return format_score(-removal["lost"], sign="+"), format_score(
        -removal["ordinary_lost"], sign="+"
    )


def _describe_effect(group: Group, removal: Removal) -> str:
    text = "changes the score by {} (random patches: {})".format(*_format_changes(removal))
    versus = group["versus"]
    outcome = "changes the prediction" if versus is None else f"puts {quote_name(versus)} ahead"
    count = f"{removal['changed']} of {removal['shapes']}"
    return f"{text} and {outcome} on {count}" if removal["changed"] else text


def describe_parts(group: Group) -> str:
    texts = [
        f"{sanitize_text(part['name'], 40)} {change} ({part['size']:.0%} of the points; "
        f"random patches: {control})"
        for part in group["parts"]
        for change, control in [_format_changes(part)]
    ]
    return f"Change in the score without each part: {', '.join(texts)}." if texts else ""


def summarise_group(group: Group) -> list[str]:
    regions = [text for _, text in describe_regions(group)]
    return list(filter(None, [describe_group(group), *regions, describe_parts(group)]))


def describe_comparison(rows: Sequence[ClassComparison]) -> str:
    """Describe the agreement of two models' maps, and name the classes that differ."""
    unreliable = sum(row["unreliable"] for row in rows)
    rows = [row for row in rows if row["unreliable"] < row["shapes"]]
    if not rows:
        return "Every shape has an unreliable map, so the two models cannot be compared."
    shapes = format_count(sum(row["shapes"] - row["unreliable"] for row in rows), "shape")
    text = (
        f"On {shapes}, the two models’ {sanitize_text(rows[0]['method'])} maps have a mean "
        f"agreement (rank correlation) of {np.mean([row['agreement'] for row in rows]):.2f}."
    )
    if unreliable:
        text += f" Excluded: {format_count(unreliable, 'shape')} with an unreliable map."
    floors = [row["noise_floor"] for row in rows if row["noise_floor"] is not None]
    if not floors:
        return f"{text} This method does not estimate its own noise, so no difference is tested."
    text += f" Two seeds on one model would agree at about {np.mean(floors):.2f}."
    if names := [f"{quote_name(r['class'])} ({r['agreement']:.2f})" for r in rows if r["differs"]]:
        more = [f"{len(names) - MAX_LISTED} more"] * (len(names) > MAX_LISTED)
        return f"{text} Significantly lower: {', '.join(names[:MAX_LISTED] + more)}."
    if all(row["shapes"] - row["unreliable"] < MIN_TEST_SHAPES for row in rows):
        return f"{text} No class has the {MIN_TEST_SHAPES} shapes that a test needs."
    return f"{text} No class is significantly lower."
