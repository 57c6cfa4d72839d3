"""File name stems of the contact sheets in `figures/`."""

from explainers.analysis.findings import Findings, Group, Shortcut
from saliency_reports.names import make_file_stem


def get_group_stem(group: Group) -> str:
    if group["versus"] is None:
        return f"class.{make_file_stem(group['target'])}"
    kind = "error" if group["mistaken"] else "versus"
    return f"{kind}.{make_file_stem(group['target'])}+{make_file_stem(group['versus'])}"


def get_shortcut_stem(shortcut: Shortcut) -> str:
    return f"shortcut.{make_file_stem(shortcut['class'])}"


def list_figure_stems(findings: Findings) -> list[str]:
    return [
        *map(get_shortcut_stem, findings["shortcuts"]),
        *map(get_group_stem, findings["groups"]),
    ]
