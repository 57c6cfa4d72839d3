"""Printing results and errors."""

from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

import saliency_reports
from explain.messages import translate_arguments
from saliency_reports import ResultFolder, Summary, pipeline
from saliency_reports.diagnostics import Section, build_sections
from saliency_reports.names import sanitize_text
from saliency_reports.text.terminal import build_findings_text

if TYPE_CHECKING:
    from explainers.checks import CheckResult

MAX_TABLE_ROWS = 10
console = Console(markup=False, highlight=False, soft_wrap=True)


def print_failure(name: str, message: str) -> None:
    """Print the error `message` of the input `name`."""
    pipeline.print_failure(name, translate_arguments(message))


def print_summary(results: ResultFolder, summary: Summary) -> None:
    """Print the scores, the paths and the findings of a finished run."""
    findings = results.findings()
    console.print(saliency_reports.build_summary_table(summary), soft_wrap=False)
    console.print(f"Report: {results.report_path}\nPictures: {results.path / 'heatmaps'}")
    groups = findings["groups"] if findings else []
    console.print(build_findings_text(summary, groups), soft_wrap=False)
    print_sections(build_sections(results.path))


def print_sections(sections: list[Section]) -> None:
    """Print each of `sections`, with the first rows of its table."""
    for section in sections:
        table = Table(*section.columns, box=None, pad_edge=False)
        for row in section.rows[:MAX_TABLE_ROWS]:
            table.add_row(*map(sanitize_text, row))
        console.print(f"\n{section.title}", style="bold")
        console.print(sanitize_text(section.text), table, soft_wrap=False)


def print_checks(results: list[CheckResult], output_directory: Path) -> None:
    """Print the check `results`, and save them in `output_directory`."""
    console.print(saliency_reports.build_checks_table(results), soft_wrap=False)
    console.print(f"Checks: {saliency_reports.save_checks(results, output_directory)}")
