"""Writes what is derived from a directory's records: tables, pictures and the report."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter, call
from pathlib import Path

from explainers.analysis.findings import Findings
from explainers.metrics.statistics import summarise
from explainers.results import ExplainedShape, Heatmap
from explainers.scenes.records import SceneObject
from pointlens.utils.atomic import write_atomically
from pointlens.utils.errors import require
from pointlens.utils.threads import parallel_map
from saliency_reports.diagnostics import build_sections
from saliency_reports.figures import curves
from saliency_reports.figures.cards import save_contact_sheet
from saliency_reports.figures.heatmap import draw_heatmap
from saliency_reports.figures.renderer import Renderer
from saliency_reports.figures.style import Style
from saliency_reports.findings.cards import build_cards
from saliency_reports.html.report import write_report
from saliency_reports.html.views import count_views
from saliency_reports.names import strip_directories
from saliency_reports.storage.directory import ResultFolder
from saliency_reports.storage.formats import Summary, write_json
from saliency_reports.storage.heatmap_files import get_heatmap_stem
from saliency_reports.storage.records import Record
from saliency_reports.storage.selection import order_for_report
from saliency_reports.storage.table import iter_table_rows, write_csv
from saliency_reports.text.finding_text import describe_group_coverage

_PNG_END = b"IEND\xaeB`\x82"


def finish_results(
    results: ResultFolder,
    failures: Mapping[str, str] | None = None,
    report: bool = True,
    about: Mapping[str, str] | None = None,
) -> Summary:
    """Write `summary.json`, `shapes.csv` and the shown shapes' pictures. Return the summary.

    Args:
        results: The directory with the records.
        failures: The error message of each shape that could not be explained.
        report: Whether to write `report.html` and `figures/` too.
        about: Descriptions of the `model` and the `data`.
    """
    with results.lock_exclusively():
        records, class_names = results.records(), results.class_names
        damaged = set(results.list_record_paths()) - {record.path for record in records}
        errors = {path.stem: "Its stored result is damaged." for path in damaged}
        errors |= {name: strip_directories(text) for name, text in (failures or {}).items()}
        findings = results.findings() or Findings(groups=[], shortcuts=[], tested=[])
        shapes = [record.load(geometry=False) for record in records]
        summary = Summary(
            format_version=results.format_version,
            settings=results.settings,
            failures=dict(sorted(errors.items())),
            **summarise(shapes, class_names),
            class_names=class_names,
            about={key: strip_directories(text) for key, text in (about or {}).items()},
            shortcuts=findings["shortcuts"],
            tested_for_shortcuts=findings["tested"],
        )
        write_csv(results.path / "shapes.csv", iter_table_rows(records, class_names, shapes))
        shown = order_for_report(records)[: count_views(len(records))]
        _draw_pictures(results, shown, records)
        write_json(results.path / "summary.json", summary)
        if report:
            draw_report(results, records, shapes, summary, findings)
    return summary


def save_pictures(folder: Path | str, names: Sequence[str] | str | None = None) -> list[Path]:
    """Draw `heatmaps/*.png` from stored results. A large run draws only those of its report.

    Args:
        folder: A result directory. No model is needed.
        names: The shapes or scans to draw. By default, all.

    Returns:
        The paths of the pictures.
    """
    results = ResultFolder.open(folder)
    selected = records = results.records()
    if names is not None:
        requested = {names} if isinstance(names, str) else set(names)
        selected = [record for record in records if requested & {record.name, record.input_name}]
        unknown = requested - {name for r in selected for name in (r.name, r.input_name)}
        require(not unknown, f"{folder} holds no result for {sorted(unknown)}. See shapes.csv.")
    with results.lock_exclusively():
        _draw_pictures(results, selected, records)
    shapes = (record.load(geometry=False) for record in selected)
    return [_get_picture_path(results, shape, h) for shape in shapes for h in shape.heatmaps]


def _draw_pictures(results: ResultFolder, selected: list[Record], records: list[Record]) -> None:
    objects = [record.scene for record in records if record.scene]
    # Sorted by name, so that each scan is read once.
    parallel_map(
        partial(write_pictures, results, objects), sorted(selected, key=attrgetter("name"))
    )


def write_pictures(results: ResultFolder, objects: list[SceneObject], record: Record) -> None:
    """Draw each heatmap of `record` whose `.png` is missing or truncated."""
    shape = record.load()
    renderer = Renderer(shape, Style(colormap=results.colormap), objects)
    for heatmap in shape.heatmaps:
        path = _get_picture_path(results, shape, heatmap)
        if not (path.exists() and path.read_bytes().endswith(_PNG_END)):
            image = draw_heatmap(renderer, heatmap, results.class_names)
            with write_atomically(path) as file:
                image.save(file, "PNG", compress_level=1)


def _get_picture_path(results: ResultFolder, shape: ExplainedShape, heatmap: Heatmap) -> Path:
    return results.path / f"{get_heatmap_stem(shape, heatmap)}.png"


def draw_report(
    results: ResultFolder,
    records: list[Record],
    shapes: list[ExplainedShape],
    summary: Summary,
    findings: Findings,
) -> None:
    """Write `report.html` and `figures/`. `shapes` are the `records` without their geometry."""
    figure_directory, arguments = results.path / "figures", (records, summary, results.colormap)
    shortcuts, groups = build_cards(findings, results.load, results.colormap, results.class_names)
    parallel_map(
        lambda card: save_contact_sheet(card, figure_directory / f"{card.stem}.png"),
        [card for card in shortcuts + groups if card.thumbnails],
    )
    notes, sections = [describe_group_coverage(findings["groups"])], build_sections(results.path)
    page = partial(
        write_report, results.report_path, *arguments, shortcuts, groups, notes, sections, shapes
    )
    figures = curves.iterate_figure_jobs(figure_directory, *arguments)
    jobs: list[Callable[[], object]] = [page, *figures]
    parallel_map(call, jobs)
