"""The stored description of one explained object of a scan."""

from typing import Literal, TypedDict

Outcome = Literal["detection", "hit", "false_positive", "miss", "region", "wrong_segment"]
"""Ground truth turns a `detection` into a `hit` or a `false_positive`. A `miss` is a labelled or
requested box without a detection, and a `wrong_segment` a wrongly labelled part of a scene."""


class SceneObject(TypedDict):
    """One detection, miss or region. Lengths are in the scan's unit."""

    scan: str
    """The name of the input, shared by all of its objects."""
    outcome: Outcome
    class_name: str
    true_class_name: str | None
    """The label of a `wrong_segment`."""
    box: list[float]
    """Centre x y z, length, width, height, heading about z. For a region, its bounds."""
    score_name: str
    """`confidence`, `centre`, `size` or `heading`; `probability` for a region."""
    score: float
    """On the unperturbed scan."""
    best_score: float
    """The highest score of any evaluated subset."""
    recovered: bool | None
    """For a miss, whether any subset reached the detector's `min_score`."""
    point_count: int
    """Points inside the box or the region."""
    distance: float
    """From the origin of the scan, which is the sensor for LiDAR."""
    margin: float
    """The measured extent of the context beyond the object."""
    outside_fraction: float | None
    """The fraction of `score` lost without the surroundings; below 0 if they suppress it."""
    neighbours: list[str]
    """The names of the objects that interfere with this one and got separate passes."""
