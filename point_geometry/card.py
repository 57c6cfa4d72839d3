"""What a model was trained on, and so how a shape is prepared for it."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

from point_geometry.frames import Axis
from pointlens.utils.errors import require

Frame = Literal["unit", "given"]
DEFAULT_POINT_COUNT = 1024


@dataclass(frozen=True)
class ModelCard:
    """What a model was trained on. Whatever it leaves out, the points reach the model as given.

    Args:
        class_names: In the order of the model's outputs.
        num_points: Points to sample. By default, all points of a cloud, and 1024 of a mesh.
        up_axis: The axis that pointed up.
        channels: What follows x, y and z in each point, such as `("normal", "colour")`.
        frame: `unit` centres a cloud on its mean and scales it to radius 1; `given` keeps its
            coordinates. Without it they are kept, unless the choice changes a file's prediction.
        block: For a segmenter of scenes, the width of the upright column that it sees at once.
        grid_size: For the `pointcept` layout, the voxel size that gives `grid_coord`.
    """

    class_names: tuple[str, ...] | None = None
    num_points: int | None = None
    up_axis: Axis | None = None
    channels: tuple[str, ...] = ()
    frame: Frame | None = None
    block: float | None = None
    grid_size: float | None = None

    def __post_init__(self) -> None:
        require(
            not isinstance(self.channels, str) and len(set(self.channels)) == len(self.channels),
            f"channels must be different names, such as ('normal',), not {self.channels!r}.",
        )
        object.__setattr__(self, "channels", tuple(self.channels))
        require(self.frame in (None, *get_args(Frame)), "frame must be unit or given.")
        require(
            self.block is None or self.block > 0,
            f"block is {self.block}; expected a positive width.",
        )

    def update(self, other: ModelCard | None) -> ModelCard:
        """Return this card, with every field that `other` sets."""
        return replace(self, **{k: v for k, v in vars(other or self).items() if v})
