"""A summary as named scalars, for any logger."""

from typing import cast

from explainers.metrics.statistics import Estimate
from saliency_reports.names import make_dotless_stem
from saliency_reports.storage.formats import Summary

_SCORES = ("deletion_auc", "insertion_auc", "gap", "gap_over_random", "gap_over_control")


def scalar_metrics(summary: Summary, prefix: str) -> dict[str, float]:
    """Return the scalars of `summary` as `{prefix}_{group}/{name}`. Empty means are omitted."""
    metrics = {
        f"{prefix}_shapes/counted": float(summary["counted"]),
        f"{prefix}_shapes/left_out": float(summary["shapes"] - summary["counted"]),
        f"{prefix}_shapes/failed": float(len(summary["failures"])),
    }
    for outcome, count in summary.get("outcomes", {}).items():
        metrics[f"{prefix}_objects/{outcome}"] = float(count)
    if summary.get("tested_for_shortcuts"):
        metrics[f"{prefix}_shapes/shortcuts"] = float(len(summary["shortcuts"]))
    for method, scores in summary["errors"]["methods"].items() if "errors" in summary else ():
        for protocol, table in scores["protocols"].items():
            metrics[f"{prefix}_errors/{make_dotless_stem(method)}_{protocol}_gap"] = table["gap"][
                "mean"
            ]
    for channel, means in summary.get("channels", {}).items():
        for change in "shuffled", "zeroed":
            score_drop = means["untouched"] - means[change]
            metrics[f"{prefix}_channels/{make_dotless_stem(channel)}_{change}_loss"] = score_drop
    for method, scores in summary["methods"].items():
        name = make_dotless_stem(method)
        metrics[f"{prefix}_shapes/{name}_constant"] = float(scores["constant"])
        metrics[f"{prefix}_shapes/{name}_unreliable"] = float(scores.get("unreliable", 0))
        metrics[f"{prefix}_evaluations/{name}"] = scores["evaluations"]
        for protocol, table in scores["protocols"].items():
            for score in _SCORES:
                if estimate := cast(Estimate | None, table.get(score)):
                    metrics[f"{prefix}_{protocol}/{name}_{score}"] = estimate["mean"]
    return metrics
