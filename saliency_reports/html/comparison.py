"""`comparison.html`: two models' maps of the same shapes, under one camera."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from explainers.analysis.comparison import MapPair
from explainers.analysis.findings import ClassComparison
from explainers.results import Heatmap
from saliency_reports.diagnostics import Section
from saliency_reports.figures.cards import Card, Row, Thumbnail
from saliency_reports.html.links import make_link
from saliency_reports.html.templating import write_page
from saliency_reports.html.views import Json, compute_face_budget, pack_views, serialise_view
from saliency_reports.names import make_file_stem
from saliency_reports.text.captions import (
    describe_prediction,
    format_score,
    quote_class,
    quote_name,
)

_DIFFERENCE = "A minus B"
_DIFFERENCE_LABELS = ("more important to B", "more important to A")


def _make_difference(pair: MapPair) -> Heatmap:
    first = pair.maps[0]
    values = pair.compute_difference()
    return Heatmap(_DIFFERENCE, first.target, values, first.order, {}, 0, centred=True)


def _serialise_pair(pair: MapPair, class_names: Sequence[str], colormap: str, faces: int) -> Json:
    """Merge both models' views into one, with panels for A, B and their difference."""
    heatmaps = [pair.maps[0], _make_difference(pair)], [pair.maps[1]]
    first, second = (
        serialise_view(replace(shape, heatmaps=maps), class_names, colormap, faces)
        for shape, maps in zip(pair.shapes, heatmaps, strict=True)
    )
    (a, difference), (b,) = first["heatmaps"], second["heatmaps"]
    for index, (panel, shape) in enumerate(zip((a, b), pair.shapes, strict=True)):
        panel["method"], panel["geometry"] = f"{'AB'[index]}: {panel['method']}", index
        panel["prediction"] = describe_prediction(shape, class_names)
    difference["caption"] = "Red points are more important to A, and blue ones to B."
    difference["target"] = a["target"]
    target = quote_class(class_names, pair.maps[0].target)
    return first | {
        "prediction": f"Maps for {target}, with an agreement of {format_score(pair.agreement)}.",
        "geometries": first["geometries"] + second["geometries"],
        "heatmaps": [a, b, difference],
    }


def _build_row(pair: MapPair, class_names: Sequence[str]) -> Row:
    thumbnails = []
    for letter, shape, heatmap in zip("AB", pair.shapes, pair.maps, strict=True):
        prediction = f"{class_names[shape.predicted]} ({shape.probabilities.max():.2f})"
        caption = f"{letter}: {prediction}{', wrong' * shape.misclassified}"
        thumbnails.append(Thumbnail(shape, heatmap, caption=caption))
    thumbnails.append(Thumbnail(pair.shapes[0], _make_difference(pair), caption=_DIFFERENCE))
    return Row(f"{pair.shapes[0].name}: agreement {format_score(pair.agreement)}", thumbnails)


def write_comparison(
    path: Path,
    model_names: Sequence[str],
    report_paths: Sequence[str],
    summary_text: str,
    rows: Sequence[ClassComparison],
    examples: Mapping[str, Sequence[MapPair]],
    class_names: Sequence[str],
    colormap: str,
    other_examples: Sequence[MapPair] = (),
    sections: Sequence[Section] = (),
) -> None:
    """Write the page.

    Args:
        path: The output file.
        model_names: The names of models A and B.
        report_paths: Their reports, relative to `path`.
        summary_text: The comparison's verdict.
        rows: The table of all classes.
        examples: For each class on which the models differ, the pairs to picture.
        class_names: The models' classes.
        colormap: A Matplotlib name.
        other_examples: Pairs that get a 3-D view but no picture.
        sections: Further tables and figures.
    """
    pairs = [pair for group in (*examples.values(), other_examples) for pair in group]
    by_name, faces = {p.shapes[0].name: p for p in pairs}, compute_face_budget(2 * len(pairs))
    views = pack_views(
        (name, _serialise_pair(pair, class_names, colormap, faces))
        for name, pair in by_name.items()
    )
    view_indices = dict(zip(by_name, range(len(views)), strict=False))
    cards = [
        Card(
            make_file_stem(name),
            quote_name(name),
            [_build_row(p, class_names) for p in group],
            colormap,
        )
        for name, group in examples.items()
    ]
    links = {c.stem: [make_link(t.shape.name, view_indices) for t in c.thumbnails] for c in cards}
    write_page(
        path,
        "comparison.html",
        views,
        models=model_names,
        reports=report_paths,
        summary_text=summary_text,
        rows=rows,
        cards=cards,
        links=links,
        signed_labels=_DIFFERENCE_LABELS,
        sections=sections,
    )
