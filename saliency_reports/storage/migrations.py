"""Upgrades what earlier versions stored, on load. A missing field takes its default."""

import re
from typing import Any

# Earlier versions derived a heatmap's role from its method's name.
_ROLES = dict.fromkeys(("random", "height", "displacement"), "control") | dict.fromkeys(
    ("curvature", "leifman", "song", "tasse", "multiview"), "comparator"
)


def migrate_record(header: dict[str, Any]) -> dict[str, Any]:
    """Upgrade a record's `header` in place, and return it."""
    if header["format_version"] == 1:  # file sizes were not stored
        header["files"] = dict.fromkeys(header["files"])
    if header["format_version"] <= 2:
        header["scene"] = None
        for heatmap in header["heatmaps"]:
            heatmap["role"] = _get_role(heatmap["method"])
    return header


def migrate_summary(summary: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the contents of a `summary.json` in place, and return them."""
    if summary["format_version"] <= 2:
        for section in summary, summary.get("errors", {}):
            for method, scores in section.get("methods", {}).items():
                scores["role"] = _get_role(method)
    return summary


def _get_role(method: str) -> str:
    return _ROLES.get(re.sub(r"_\d+$", "", method), "method")
