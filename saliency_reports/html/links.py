"""Links from a page's thumbnails and scan overviews to its 3-D views."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from PIL import Image
from scipy.spatial import ConvexHull

from explainers.results import ExplainedShape
from saliency_reports.figures.cards import Card, Thumbnail
from saliency_reports.figures.renderer import Renderer
from saliency_reports.figures.scenes import OUTCOME_COLOURS, annotate_view
from saliency_reports.figures.style import Style
from saliency_reports.html.views import format_target_key
from saliency_reports.names import sanitize_text
from saliency_reports.text.captions import format_score, get_warning_label

_OVERVIEW_SIZE = 720


class Link(NamedTuple):
    view: int
    href: str


class BoxLink(NamedTuple):
    link: Link | None
    title: str
    colour: str
    polygon: str
    """The outline in the overview's pixels, as an SVG `points` attribute."""
    centre: list[float]


class ScanOverview(NamedTuple):
    name: str
    image: Image.Image
    boxes: list[BoxLink]
    legend: dict[str, str]


def make_link(name: str, view_indices: Mapping[str, int], **state: str) -> Link | None:
    """Return a link to the view of the shape `name`, or None if it has no view."""
    if name not in view_indices:
        return None
    return Link(view_indices[name], "#" + urlencode({"shape": sanitize_text(name), **state}))


def collect_regions(cards: Sequence[Card]) -> dict[str, dict[str, Thumbnail]]:
    """Return each pictured shape's marked regions by key. Other pictured shapes map to none."""
    regions: dict[str, dict[str, Thumbnail]] = {}
    for card in cards:
        for index, thumbnail in enumerate(card.thumbnails):
            entry = regions.setdefault(thumbnail.shape.name, {})
            if len(thumbnail.region):
                entry[f"{card.stem}.{index}"] = thumbnail
    return regions


def link_thumbnails(card: Card, view_indices: Mapping[str, int]) -> list[Link | None]:
    """Return a link for each of `card.thumbnails`, which selects its map and its region."""
    links = []
    for index, thumbnail in enumerate(card.thumbnails):
        state = {"region": f"{card.stem}.{index}"} if len(thumbnail.region) else {}
        if heatmap := thumbnail.heatmap:
            state |= {"method": sanitize_text(heatmap.method), "target": format_target_key(heatmap)}
        links.append(make_link(thumbnail.shape.name, view_indices, **state))
    return links


def get_scan_name(shape: ExplainedShape) -> str | None:
    """Return the name of the input that a detection or region belongs to."""
    return shape.scene["scan"] if shape.scene else shape.name if shape.subject.region else None


def build_scan_overviews(
    shapes: Sequence[ExplainedShape],
    view_indices: Mapping[str, int],
    load: Callable[[str], ExplainedShape],
) -> list[ScanOverview]:
    """Draw each scene that has a view. `load` returns a shape with its geometry, by name."""
    by_scan = defaultdict(list)
    for shape in shapes:
        by_scan[get_scan_name(shape)].append(shape)
    overviews = []
    for scan, entries in by_scan.items():
        name = next((shape.name for shape in entries if shape.name in view_indices), None)
        if scan is not None and name is not None:
            overviews.append(_build_scan_overview(scan, load(name), entries, view_indices))
    return list(filter(None, overviews))


def _build_scan_overview(
    scan: str,
    first: ExplainedShape,
    shapes: Sequence[ExplainedShape],
    view_indices: Mapping[str, int],
) -> ScanOverview | None:
    """Draw the scene of `first`, which holds its geometry, with a box for each of `shapes`."""
    style = Style(size=_OVERVIEW_SIZE)
    renderer = Renderer(first, style, [shape.scene for shape in shapes if shape.scene])
    geometry = renderer.geometry
    if not geometry.is_scene:
        return None
    projection, boxes, legend = renderer.overview_buffer.projection, [], {}
    for shape in shapes:
        scene = shape.scene
        outcome = scene["outcome"] if scene else "region"
        points = projection(geometry.get_corners(scene) if scene else geometry.focus)[:, :2] + 0.5
        outline = points[ConvexHull(points, qhull_options="QJ").vertices]
        label = outcome.replace("_", " ")
        legend[label] = OUTCOME_COLOURS[outcome]
        score = format_score(shape.probabilities[shape.target])
        details = filter(None, [label, score, get_warning_label(shape.heatmaps[0])])
        title = f"{sanitize_text(shape.name)}: {', '.join(details)}"
        polygon = " ".join(f"{x:.1f},{y:.1f}" for x, y in outline)
        link, centre = make_link(shape.name, view_indices), outline.mean(0).round(1).tolist()
        boxes.append(BoxLink(link, title, legend[label], polygon, centre))
    image = renderer.render_overview(mark_region=len(shapes) == 1)
    canvas = annotate_view(image, projection, style, unit=geometry.unit)
    canvas.background = "white"
    return ScanOverview(scan, canvas.to_image(), boxes, legend)
