"""The tables and findings that a command prints."""

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from explainers.analysis import findings
from explainers.constants import PROTOCOLS, Protocol
from explainers.metrics.statistics import Errors, Estimate, rank_methods
from saliency_reports.names import sanitize_text
from saliency_reports.storage.formats import Summary
from saliency_reports.text import finding_text
from saliency_reports.text.captions import (
    describe_channels,
    describe_coverage,
    describe_object,
    format_count,
    list_warnings,
)
from saliency_reports.text.verdict import describe_verdict

MAX_GROUPS = 3


def _format_estimate(estimate: Estimate | None) -> Text:
    if estimate is None:
        return Text()
    text = Text(f"{estimate['mean']:.3f}")
    if estimate["low"] is not None:
        text.append(f" [{estimate['low']:5.2f},{estimate['high']:5.2f}]", "dim")
    return text


def _build_protocol_table(summary: Summary | Errors, protocol: Protocol, title: str) -> Table:
    table = Table(
        title=title,
        title_justify="left",
        title_style="bold",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    scored = {
        method: scores
        for method in rank_methods(summary, protocol)
        if (scores := summary["methods"][method]["protocols"].get(protocol))
    }
    control = next((scores["control"] for scores in scored.values() if scores.get("control")), None)
    paired = control is not None
    table.add_column("Method", overflow="fold")
    for heading in (
        "Del. ↓",
        "Ins. ↑",
        "Gap ↑",
        *[f"Over {sanitize_text(control or '')}"] * paired,
        "Passes",
    ):
        table.add_column(heading, justify="right", no_wrap=True)
    for method, scores in scored.items():
        table.add_row(
            Text(sanitize_text(method)),
            f"{scores['deletion_auc']['mean']:.3f}",
            f"{scores['insertion_auc']['mean']:.3f}",
            _format_estimate(scores["gap"]),
            *[_format_estimate(scores.get("gap_over_control"))] * paired,
            f"{summary['methods'][method]['evaluations']:.0f}",
        )
    return table


def _describe_objects(summary: Summary) -> list[Text]:
    """Return a line for each of the first objects of the scans, and the count of each outcome."""
    lines = [
        f"{sanitize_text(n)}: {describe_object(o)}" for n, o in summary.get("objects", {}).items()
    ]
    counts = [f"{name.replace('_', ' ')} {n:,}" for name, n in summary.get("outcomes", {}).items()]
    return [*map(Text, [*lines, f"Objects by outcome: {', '.join(counts)}.", ""])] if lines else []


def build_summary_table(summary: Summary) -> RenderableType:
    """Rank the methods by gap under each protocol, and add the verdict and the warnings."""
    blocks: list[RenderableType] = [*_describe_objects(summary)]
    tables = [_build_protocol_table(summary, p, f"{p.capitalize()} protocol") for p in PROTOCOLS]
    if "errors" in summary:
        title = f"Errors under {PROTOCOLS[0]}, in log-odds of the prediction"
        tables.append(_build_protocol_table(summary["errors"], PROTOCOLS[0], title))
    for table in tables:
        if table.row_count:
            blocks += [table, ""]
    notes = [
        *describe_verdict(summary)[: bool(summary["counted"])],
        describe_coverage(summary),
        finding_text.describe_confusions(summary),
        *describe_channels(summary),
        *list_warnings(summary),
    ]
    if summary["counted"]:
        brackets = " Brackets hold 95% intervals." if summary["counted"] > 1 else ""
        notes.insert(0, f"Gap is insertion AUC (Ins.) minus deletion AUC (Del.).{brackets}")
    if summary["failures"]:
        notes.append(f"{format_count(len(summary['failures']), 'shape')} failed: see summary.json.")
    return Group(*blocks, *(Text(note) for note in notes if note))


def build_findings_text(summary: Summary, groups: list[findings.Group]) -> RenderableType:
    """Describe the first `MAX_GROUPS` groups, and then the shortcuts."""
    reported = finding_text.select_reported_groups(groups)
    blocks = [
        (finding_text.format_group_title(group), finding_text.summarise_group(group))
        for group in reported[:MAX_GROUPS]
    ]
    if len(reported) > MAX_GROUPS:
        blocks.append(("", [f"The report has {len(reported) - MAX_GROUPS} more of these."]))
    blocks += [
        (finding_text.format_shortcut_title(shortcut), [finding_text.describe_shortcut(shortcut)])
        for shortcut in summary.get("shortcuts", [])
    ]
    notes = (
        finding_text.describe_group_coverage(groups),
        finding_text.describe_shortcut_coverage(summary),
    )
    blocks += [("", [note]) for note in notes if note]
    lines = []
    for title, texts in blocks:
        lines += [Text(), *[Text(title, "bold")] * bool(title), *map(Text, texts)]
    return Group(*lines)
