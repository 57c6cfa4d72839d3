"""The figure of one heatmap: its views, a colour bar and a caption."""

from collections.abc import Sequence
from typing import Any

from PIL import Image

from explainers.results import ExplainedShape, Explanation, Heatmap
from pointlens.utils.errors import require
from saliency_reports.figures.colours import (
    get_colour_bar_labels,
    get_heatmap_palette,
    get_scale_palette,
)
from saliency_reports.figures.layout import (
    TEXT_SIZE,
    ColourBar,
    Panel,
    PanelRow,
    Text,
    compose_figure,
)
from saliency_reports.figures.renderer import Renderer
from saliency_reports.figures.scenes import draw_close_up, draw_overview
from saliency_reports.figures.style import Style
from saliency_reports.text import captions


def picture(
    result: Explanation,
    method: str | Heatmap | None = None,
    shape: int | str = 0,
    *,
    caption: str | bool = True,
    **style: Any,
) -> Image.Image:
    """Draw one heatmap.

    Args:
        result: The return value of `explain`.
        method: A method name, by default the first; or one of the shape's `heatmaps`.
        shape: A shape's name, or its index in `result.shapes`.
        caption: Text that replaces the generated caption, or False for the view alone.
        style: `camera`, `point_size`, `background` and the other fields of `Style`.

    Returns:
        A Pillow image. A notebook displays it, and `.save(path)` writes it; as `.svg` or `.pdf`,
        with vector text.
    """
    selected, heatmap = select_heatmap(result, method, shape)
    renderer = Renderer(selected, Style(**style), [s.scene for s in result.shapes if s.scene])
    return draw_heatmap(renderer, heatmap, result.class_names, caption)


def select_heatmap(
    result: Explanation, method: str | Heatmap | None, shape: int | str
) -> tuple[ExplainedShape, Heatmap]:
    """Resolve the `method` and `shape` arguments of `picture`."""
    names = [explained.name for explained in result.shapes]
    require(names, "result holds no shapes to draw.")
    require(
        shape in names or shape in range(-len(names), len(names)),
        f"There is no shape {shape!r}. Pass an index below {len(names)}, "
        f"or a name such as {names[0]!r}.",
    )
    selected = result.shapes[names.index(shape) if isinstance(shape, str) else shape]
    if isinstance(method, Heatmap):
        require(
            any(method is heatmap for heatmap in selected.heatmaps),
            f"The heatmap does not belong to {selected.name!r}. Pass its shape as shape=.",
        )
        return selected, method
    by_method = {heatmap.method: heatmap for heatmap in selected.asked}
    require(
        method in (None, *by_method),
        f"{selected.name!r} has no map by {method!r}, only by {', '.join(by_method)}.",
    )
    return selected, by_method[method] if method else selected.asked[0]


def make_warnings(heatmap: Heatmap, text_size: int) -> list[Text]:
    """Return a line that marks a constant, faint or unreliable map, or none."""
    warning = captions.get_warning_label(heatmap)
    return [Text(f"Not evidence: {warning}.", text_size, "warning")] if warning else []


def make_colour_bars(
    heatmap: Heatmap, class_names: Sequence[str], style: Style, text_size: int = TEXT_SIZE
) -> list[ColourBar]:
    """Return the heatmap's colour bar, or none for a constant map."""
    palette = get_heatmap_palette(heatmap, style.colormap)
    labels = get_colour_bar_labels(heatmap, class_names)
    return [] if heatmap.constant else [ColourBar(palette, *labels, text_size)]


def make_shared_colour_bars(
    heatmaps: Sequence[Heatmap], class_names: Sequence[str], colormap: str
) -> list[ColourBar]:
    """Return one colour bar for the unsigned `heatmaps`, and one for the signed ones."""
    bars = []
    for signed in sorted({heatmap.signed for heatmap in heatmaps}):
        named = [h for h in heatmaps if h.signed == signed and (class_names or not signed)]
        labels = {get_colour_bar_labels(heatmap, class_names) for heatmap in named}
        shared = labels.pop() if len(labels) == 1 else ("for the second class", "for the first")
        bars.append(ColourBar(get_scale_palette(colormap, signed), *shared))
    return bars


def draw_heatmap(
    renderer: Renderer, heatmap: Heatmap, class_names: Sequence[str], caption: str | bool = True
) -> Image.Image:
    shape, style, geometry = renderer.shape, renderer.style, renderer.geometry
    view = draw_close_up(renderer, renderer.render_heatmap(heatmap))
    if caption is False:
        return compose_figure([PanelRow([Panel(view)])], style).to_picture()
    cutaway = ", without its ceiling and near walls" * (geometry.cutaway is not None)
    outside = "small grey" if geometry.is_outdoors else "pale"
    title = "" if geometry.covered is None else f"Close-up; {outside} points have no value"
    views = [
        (view, title or f"The input{cutaway}" * bool(cutaway)),
        renderer.render_second_view(heatmap),
    ]
    if renderer.has_overview:
        overview_title = "The scan from above" if geometry.is_outdoors else f"The input{cutaway}"
        views[:1] = [(draw_overview(renderer), overview_title), (view, title)]
    panels = [Panel(view[0], below=[Text(view[1], tone="muted")]) for view in views if view]
    prediction = captions.describe_prediction(shape, class_names)
    header = [Text(shape.name, 17, bold=True), Text(prediction, tone="muted")]
    is_marked = captions.get_warning_label(heatmap)
    footer = [
        Text(captions.format_heading(heatmap, class_names), 14, bold=True),
        Text(captions.describe_deletion(heatmap, class_names)),
        Text(captions.describe_reliability(heatmap), tone="warning" if is_marked else "muted"),
    ]
    if caption is not True:
        header, footer = [], [*make_warnings(heatmap, 15), Text(caption, 15)]
    bars = make_colour_bars(heatmap, class_names, style)
    return compose_figure(
        [PanelRow(panels)], style, header=header, colour_bars=bars, footer=footer
    ).to_picture()
