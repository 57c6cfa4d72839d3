"""The result types of an analysis. They are plain dictionaries, so they round-trip through JSON."""

from typing import NotRequired, TypedDict

from point_geometry.patches import Patch

MIN_CLASS_SHAPES, MIN_OTHER_SHAPES = 4, 8
"""The shapes of a class, and of other classes, that a shortcut test needs."""


class PatchTest(TypedDict):
    """The test of one heatmap against random patches. See `compare_with_patches`."""

    fraction: float
    """The size of the patches, as a fraction of the points."""
    contrast: float
    """How much better the most important points support the target than the least important."""
    control: float
    """The largest contrast of a random field."""
    passed: bool


class Example(TypedDict):
    shape: str
    points: list[int]
    """Row indices into the points that the model received."""


class Removal(TypedDict):
    """The effect of removing a region from each of several shapes, averaged over the shapes."""

    shapes: int
    size: float
    """The region's fraction of the points."""
    lost: float
    """The drop in the target's probability."""
    ordinary_lost: float
    """The same for random patches of equal size."""
    changed: int
    """Shapes whose prediction changed. With `versus`, those on which that class then leads."""
    passed: NotRequired[bool]
    """Whether the difference from the random patches is significant. Absent before format 3."""


class RecurringRegion(Removal):
    """Important points with similar descriptors in several shapes."""

    description: str
    share: float
    """The fraction of the group's shapes that contain the region."""
    examples: list[Example]


class Part(Removal):
    name: str


class Group(TypedDict):
    """Shapes with the same target: a class, or a class contrasted with `versus`."""

    target: str
    versus: str | None
    mistaken: bool
    """Whether these are shapes of `versus` that were classified as `target`."""
    method: str
    shapes: list[str]
    score: float
    """The target's mean probability on the unperturbed shapes."""
    top: Removal
    """For each map's most important quarter or, if it is signed, its positive points."""
    regions: list[RecurringRegion]
    against: RecurringRegion | None
    """The region that most supports `versus`."""
    parts: list[Part]


Shortcut = TypedDict(
    "Shortcut",
    {
        "class": str,
        "points": int,  # the region's median size
        "description": str,
        "shapes": int,
        "lost_on": int,  # shapes whose prediction changes without the region
        "hosts": int,  # shapes of other classes that it was inserted into
        "turned": int,  # those then classified as the class
        "ordinary_turned": int,  # the same for a random patch of equal size
        "examples": list[Example],
        "patches": NotRequired[list[Patch]],  # confirmed regions, for augmentation
        "attached": NotRequired[bool],  # the argument of `insert_patch` that converted more
    },
)


class Findings(TypedDict):
    groups: list[Group]
    shortcuts: list[Shortcut]
    """Only those that both removal and insertion confirm."""
    tested: list[str]
    """The classes that had enough shapes for a shortcut test."""
    part_names: NotRequired[list[str]]


ClassComparison = TypedDict(
    "ClassComparison",
    {
        "class": str,
        "method": str,
        "shapes": int,
        "unreliable": int,  # shapes with an unreliable map; they count only if no others exist
        "agreement": float,  # the mean rank correlation of the two maps
        "noise_floor": float | None,  # the agreement expected of two seeds on one model
        "differs": bool,  # whether `agreement` is significantly below `noise_floor`
        "scores": list[float],  # each model's mean score on the unperturbed shapes
        "examples": list[str],  # the shapes with reliable maps that agree least
    },
)
