"""`compare()`: two result directories side by side."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from explainers.analysis.comparison import MapPair, compare_classes, match_maps
from explainers.analysis.findings import ClassComparison
from pointlens.utils.errors import require
from saliency_reports.diagnostics import build_comparison_sections
from saliency_reports.html.comparison import write_comparison
from saliency_reports.names import sanitize_text
from saliency_reports.storage.directory import ResultFolder
from saliency_reports.storage.formats import FORMAT_VERSION, read_json, write_json
from saliency_reports.text.finding_text import describe_comparison

Directory = str | os.PathLike[str]
MAX_RENDERED_CLASSES = 6


def compare(
    first: Directory, second: Directory, out: Directory, names: Sequence[str] | None = None
) -> list[ClassComparison]:
    """Write `comparison.json` and `comparison.html` for the shapes that both results explain.

    Args:
        first: One model's results.
        second: The other model's results, with the same classes.
        out: The output directory.
        names: Names for the two models. By default, the directory names.

    Returns:
        A row for each class, starting with those that differ by more than two seeds would.
    """
    results = [ResultFolder.open(os.fspath(directory)) for directory in (first, second)]
    require(
        results[0].class_names == results[1].class_names,
        "`first` and `second` have different class names, or a different class order.",
    )
    require(
        (results[0].format_version == 1) == (results[1].format_version == 1),
        "`first` and `second` cannot mix format version 1 with later ones: its methods differ.",
    )
    rows = compare_classes(iter_pairs(*results), results[0].class_names)
    require(
        rows,
        "`first` and `second` have no shape in common that was explained for the same class "
        "with the same method.",
    )
    models = [sanitize_text(name) for name in names or [result.path.name for result in results]]
    table, page = Path(out, "comparison.json"), Path(out, "comparison.html")
    if table.exists() or page.exists():  # only a previous comparison may be replaced
        require(table.exists(), f"{page} is already there. Move it, or use another directory.")
        read_json(table, "models", "classes")
    write_json(table, {"format_version": FORMAT_VERSION, "models": models, "classes": rows})

    def load_pairs(shape_names: Iterable[str]) -> list[MapPair]:
        pairs = (match_maps(*(result.load(name) for result in results)) for name in shape_names)
        return list(filter(None, pairs))

    differing = [row for row in rows if row["differs"]][:MAX_RENDERED_CLASSES]
    remaining = [row for row in rows if row["examples"] and row not in differing]
    write_comparison(
        page,
        models,
        [Path(os.path.relpath(result.report_path, out)).as_posix() for result in results],
        describe_comparison(rows),
        rows,
        {row["class"]: load_pairs(row["examples"]) for row in differing},
        results[0].class_names,
        results[0].colormap,
        load_pairs(row["examples"][0] for row in remaining[:MAX_RENDERED_CLASSES]),
        build_comparison_sections(results[0].path, results[1].path),
    )
    return rows


def iter_pairs(first: ResultFolder, second: ResultFolder) -> Iterator[MapPair]:
    """Yield a pair of maps for each shape that has the same name and input in both results."""
    others = {record.name: record for record in second.records()}
    for record in first.records():
        if record.name in others and (
            pair := match_maps(record.load(), others[record.name].load())
        ):
            yield pair
