"""The 3-D viewer inside a notebook."""

import html
from dataclasses import dataclass, field

from explainers.results import Explanation
from pointlens.utils.errors import require
from saliency_reports.figures.colours import DEFAULT_COLORMAP
from saliency_reports.html.links import build_scan_overviews
from saliency_reports.html.templating import render_page
from saliency_reports.html.views import MAX_VIEWS, compute_face_budget, pack_views, serialise_view


@dataclass(frozen=True)
class NotebookView:
    """An HTML page that Jupyter, Colab and VS Code display inline."""

    page: str = field(repr=False)
    height: int

    def _repr_html_(self) -> str:
        # The iframe isolates the page's styles and scripts from the notebook's.
        return (
            f'<iframe title="PointLens" sandbox="allow-scripts allow-downloads" '
            f'height="{self.height}" style="width:100%;border:0" '
            f'srcdoc="{html.escape(self.page)}"></iframe>'
        )


def show(result: Explanation, colormap: str = DEFAULT_COLORMAP, height: int = 760) -> NotebookView:
    """Show a result in the offline 3-D viewer.

    Args:
        result: The return value of `explain`.
        colormap: A Matplotlib name.
        height: Of the viewer, in pixels.

    Returns:
        An object to end a notebook cell with, or to pass to IPython's `display`.
    """
    require(result.shapes, "result holds no shapes to show.")
    shapes = result.shapes[:MAX_VIEWS]
    arguments = result.class_names, colormap, compute_face_budget(len(shapes))
    views = pack_views((shape.name, serialise_view(shape, *arguments)) for shape in shapes)
    view_indices = {shape.name: index for index, shape in enumerate(shapes[: len(views)])}
    scans = build_scan_overviews(
        result.shapes, view_indices, lambda name: shapes[view_indices[name]]
    )
    return NotebookView(
        render_page("notebook.html", views, scans=scans, total=len(result.shapes)), height
    )
