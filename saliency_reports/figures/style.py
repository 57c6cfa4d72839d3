"""User options for figures."""

import math
from dataclasses import dataclass

from PIL import ImageColor

from pointlens.utils.errors import PointLensError, require
from saliency_reports.figures.colours import DARK_TEXT_COLOURS, DEFAULT_COLORMAP, LIGHT_TEXT_COLOURS

DEFAULT_SIZE = 480
_DARK_LUMINANCES = range(110)


@dataclass(frozen=True)
class Style:
    """The keyword arguments of `picture`, `save_grid` and `save_animation`.

    Args:
        camera: Azimuth and elevation in degrees. By default, a view of the most important points.
        point_size: A multiplier for the radius of a cloud's points.
        skin: Whether to reconstruct a surface from a sparse cloud.
        cutaway: Whether to hide the ceiling and near walls. By default, for a room's `Region`.
        background: A colour such as `black` or `#f5f5f0`, or None for transparency.
        colormap: A Matplotlib name. Signed maps always go from blue to red.
        size: The side of one view, in pixels.
    """

    camera: tuple[float, float] | None = None
    point_size: float = 1.0
    skin: bool = True
    cutaway: bool | None = None
    background: str | None = "white"
    colormap: str = DEFAULT_COLORMAP
    size: int = DEFAULT_SIZE

    def __post_init__(self) -> None:
        require(
            self.camera is None or (len(self.camera) == 2 and math.isfinite(sum(self.camera))),
            f"camera must be an azimuth and an elevation in degrees, not {self.camera!r}.",
        )
        require(0 < self.point_size <= 10, f"point_size must be in (0, 10], not {self.point_size}.")
        require(self.size in range(16, 4097), f"size must be 16 to 4096 pixels, not {self.size}.")
        try:
            ImageColor.getrgb(self.background or "white")
        except ValueError as error:
            raise PointLensError(f"background {self.background!r} is not a colour.") from error

    @property
    def text_colours(self) -> dict[str, str]:
        """The colour of each text tone on this background."""
        is_dark = ImageColor.getcolor(self.background or "white", "L") in _DARK_LUMINANCES
        return LIGHT_TEXT_COLOURS if is_dark else DARK_TEXT_COLOURS
