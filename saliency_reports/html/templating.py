"""Rendering of templates to self-contained HTML."""

import base64
import io
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from pointlens.utils.atomic import write_atomically
from saliency_reports.figures.colours import PALETTE_SIZE
from saliency_reports.html.views import GRID_STEPS, WEIGHT_STEPS, View
from saliency_reports.names import sanitize_text
from saliency_reports.text import report_text
from saliency_reports.text.captions import format_count, format_score


def _to_data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _encode_image(image: Image.Image | np.ndarray | Path) -> str:
    """Return a data URL of an RGB image, a `(K, 3)` palette or a PNG file."""
    if isinstance(image, Path):
        return _to_data_url(image.read_bytes(), "image/png")
    file = io.BytesIO()
    if isinstance(image, np.ndarray):
        Image.fromarray(image[None]).save(file, "PNG")
        return _to_data_url(file.getvalue(), "image/png")
    image.save(file, "JPEG", quality=88, subsampling=0)
    return _to_data_url(file.getvalue(), "image/jpeg")


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "sanitize": sanitize_text,
        "format_count": format_count,
        "format_score": format_score,
        "data_url": _encode_image,
    }
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    # An import map of data URLs lets one file hold several ES modules.
    modules = {
        script.name.removesuffix(".js"): _to_data_url(script.read_bytes(), "text/javascript")
        for script in sorted(files(__package__).joinpath("templates").iterdir(), key=str)
        if script.name.endswith(".js")
    }
    environment.globals |= {"modules": modules, "palette_size": PALETTE_SIZE, "text": report_text}
    return environment


def render_page(
    template: str, views: list[View], first_methods: Sequence[str] = (), **values: Any
) -> str:
    """Return a page with its styles, scripts and `views` inline."""
    viewer = {
        "names": [view.name for view in views],
        "firstMethods": [sanitize_text(method) for method in first_methods],
        "steps": report_text.STEP_NOTES,
        "gridSteps": GRID_STEPS,
        "weightSteps": WEIGHT_STEPS,
    }
    return _create_environment().get_template(template).render(views=views, viewer=viewer, **values)


def write_page(path: Path, template: str, views: list[View], **values: Any) -> None:
    page = render_page(template, views, **values)
    with write_atomically(path) as file:
        file.write(page.encode())
