"""The verdict on which methods are better than chance, for the terminal and the report."""

from explainers.constants import PROTOCOLS
from explainers.metrics.statistics import MIN_TEST_SHAPES, Statistics, rank_methods
from saliency_reports.text.captions import format_count, format_score, quote_name

MAX_LISTED_METHODS = 3
_NO_CLAIM = "no method is shown to be better than chance."


def describe_verdict(statistics: Statistics, is_probability: bool = True) -> list[str]:
    """Return the verdict, followed by the best methods' paired differences from the control."""
    methods = statistics["methods"]
    protocol = next((p for p in PROTOCOLS for m in methods.values() if p in m["protocols"]), None)
    if protocol is None:
        return [f"No shape has scores to average, so {_NO_CLAIM}"]
    scored = {
        name: methods[name]["protocols"][protocol]
        for name in rank_methods(statistics, protocol)
        if methods[name]["role"] != "control" and protocol in methods[name]["protocols"]
    }
    if not scored:
        return ["Only controls were run, and they say nothing about the model."]
    if not any(scores.get("control") for scores in scored.values()):
        return [
            f"No control method was run, so {_NO_CLAIM}",
            "Add ‘random’ and ‘height’ to test that.",
        ]
    if (count := statistics["counted"]) < MIN_TEST_SHAPES:
        needed = f"A test against the controls needs {MIN_TEST_SHAPES} shapes"
        return [f"{needed}. With {format_count(count, 'shape')}, {_NO_CLAIM}"]
    passed = [name for name, scores in scored.items() if scores.get("better_than_chance")]
    if names := [quote_name(name) for name in passed if methods[name]["role"] == "method"]:
        caveat = ", which measures what disturbs the model" * (protocol == "smoothing")
        sentences = [f"Better than chance under {protocol}{caveat}: {', '.join(names)}."]
    else:
        which = " that uses the model" * bool(passed)
        sentences = [f"No method{which} is shown to be better than chance."]
    for name, scores in list(scored.items())[:MAX_LISTED_METHODS]:
        if difference := scores.get("gap_over_control"):
            bounds = difference["low"] or 0, difference["high"] or 0
            values = scores["gap"]["mean"], difference["mean"], *bounds
            gap, mean, low, high = (format_score(value, is_probability) for value in values)
            note = ", which ignores the model," * (methods[name]["role"] == "comparator")
            sentences.append(
                f"{quote_name(name)}{note} has a gap of {gap}; its difference from the best "
                f"control, {quote_name(scores['control'] or '')}, is {mean} "
                f"(95% interval {low} to {high}{'; not significant' * (name not in passed)})."
            )
    return sentences
