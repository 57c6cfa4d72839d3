"""Findings as cards: their sentences, and the shapes and regions to draw."""

from collections.abc import Callable, Sequence
from functools import cache

from explainers.analysis.findings import Findings, Group, Shortcut
from explainers.results import ExplainedShape
from saliency_reports.figures.cards import Card, Row, Thumbnail
from saliency_reports.findings.file_names import get_group_stem, get_shortcut_stem
from saliency_reports.text import finding_text

MAX_THUMBNAILS = 6
MAX_RENDERED_GROUPS = 12
"""Further groups get text only."""
Loader = Callable[[str], ExplainedShape]


def build_cards(
    findings: Findings, load: Loader, colormap: str, class_names: Sequence[str] = ()
) -> tuple[list[Card], list[Card]]:
    """Return the cards of the shortcuts, and those of the groups."""
    load = cache(load)
    groups = []
    for index, group in enumerate(finding_text.select_reported_groups(findings["groups"])):
        rows = _build_group_rows(group, load, MAX_THUMBNAILS * (index < MAX_RENDERED_GROUPS))
        title = finding_text.format_group_title(group)
        groups.append(Card(get_group_stem(group), title, rows, colormap, class_names))
    return [_build_shortcut_card(s, load, colormap) for s in findings["shortcuts"]], groups


def _build_shortcut_card(shortcut: Shortcut, load: Loader, colormap: str) -> Card:
    thumbnails = [Thumbnail(load(e["shape"]), region=e["points"]) for e in shortcut["examples"]]
    rows = [Row(finding_text.describe_shortcut(shortcut), thumbnails)]
    title = finding_text.format_shortcut_title(shortcut)
    return Card(get_shortcut_stem(shortcut), title, rows, colormap)


def _build_group_rows(group: Group, load: Loader, limit: int) -> list[Row]:
    def build_thumbnail(name: str, region: Sequence[int] = (), opposes: bool = False) -> Thumbnail:
        shape = load(name)
        heatmaps = shape.get_heatmaps(shape.error_key if group["mistaken"] else shape.target_key)
        heatmap = next((h for h in heatmaps if h.method == group["method"]), None)
        return Thumbnail(shape, heatmap, region, opposes)

    maps = [build_thumbnail(name) for name in group["shapes"][:limit]]
    rows = [Row(finding_text.describe_group(group), maps)]
    for region, text in finding_text.describe_regions(group):
        examples, opposes = region["examples"][:limit], region is group["against"]
        rows.append(
            Row(text, [build_thumbnail(e["shape"], e["points"], opposes) for e in examples])
        )
    return rows + [Row(finding_text.describe_parts(group))] * bool(group["parts"])
