"""How each generated class is built from named parts, with random proportions."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from datamodules.primitives import make_arc, make_box, make_cylinder, revolve_profile

PART_NAMES = (
    "body", "handle", "seat", "leg", "back", "top", "drawers", "wing", "tail", "neck", "base",
    "pole", "shade", "cabin", "wheel",
)  # fmt: skip
Parts = dict[str, list[np.ndarray]]
Recipe = Callable[[Generator], Parts]
_CORNERS = (-1, -1), (-1, 1), (1, -1), (1, 1)


def _build_mug(rng: Generator) -> Parts:
    rim, height = rng.uniform(0.36, 0.5), rng.uniform(0.8, 1.15)
    foot = rim * rng.uniform(0.7, 1.0)
    handle_width, span = rng.uniform(0.3, 0.42), height * rng.uniform(0.26, 0.36)
    handle = make_arc(handle_width, span, rng.uniform(0.05, 0.075))
    handle[..., 1] += height * rng.uniform(0.48, 0.54)
    # Sheared like the wall, so that both ends meet it.
    handle[..., 0] += foot + (rim - foot) * handle[..., 1] / height
    return {"body": [revolve_profile([(0, 0), (foot, 0), (rim, height)])], "handle": [handle]}


def _build_legs(rng: Generator, width: float, depth: float, height: float) -> list[np.ndarray]:
    side, inset = rng.uniform(0.06, 0.1), rng.uniform(0.06, 0.12)
    x, z = width / 2 - inset, depth / 2 - inset
    return [make_box((side, height, side), (i * x, -height / 2, k * z)) for i, k in _CORNERS]


def _build_chair(rng: Generator) -> Parts:
    width, depth = rng.uniform(0.75, 1.0, 2)
    rise = rng.uniform(0.65, 1.0)
    back = make_box((width * rng.uniform(0.8, 1.0), rise, 0.06), (0, rise / 2, 0.03 - depth / 2))
    back[..., 2] -= rng.uniform(0, 0.25) * back[..., 1]
    return {
        "seat": [make_box((width, rng.uniform(0.05, 0.12), depth), (0, 0, 0))],
        "leg": _build_legs(rng, width, depth, rng.uniform(0.8, 1.2)),
        "back": [back],
    }


def _build_desk(rng: Generator) -> Parts:
    width, depth, height = rng.uniform(1.7, 2.3), rng.uniform(0.8, 1.15), rng.uniform(0.8, 1.0)
    across, down = rng.uniform(0.4, 0.55), height * rng.uniform(0.45, 0.7)
    x = rng.choice([-1, 1]) * (width / 2 - across / 2 - 0.18)
    return {
        "top": [make_box((width, rng.uniform(0.04, 0.09), depth), (0, 0, 0))],
        "leg": _build_legs(rng, width, depth, height),
        "drawers": [make_box((across, down, 0.8 * depth), (x, -down / 2, 0))],
    }


def _build_wings(span: float, chord: float, z: float, sweep: float) -> list[np.ndarray]:
    wing = make_box((span, 0.025, chord), (span / 2, 0, 0))
    wing[..., 2] = wing[..., 2] * (1 - 0.6 * wing[..., 0] / span) + z - sweep * wing[..., 0]
    return [wing, wing * (-1, 1, 1)]


def _build_airplane(rng: Generator) -> Parts:
    girth, sweep = rng.uniform(0.09, 0.15), rng.uniform(0.1, 0.6)
    profile = [(0, -1), (0.4 * girth, -0.95), (girth, -0.4), (girth, 0.7), (0.6 * girth, 0.9)]
    fin = _build_wings(rng.uniform(0.3, 0.45), 0.3, -0.8, 0.5)[0][..., [1, 0, 2]]
    return {
        "body": [revolve_profile([*profile, (0, 1)], sides=12)[..., [0, 2, 1]]],
        "wing": _build_wings(
            rng.uniform(0.8, 1.15), rng.uniform(0.35, 0.55), rng.uniform(0, 0.3), sweep
        ),
        "tail": [*_build_wings(rng.uniform(0.3, 0.42), 0.22, -0.82, sweep), fin],
    }


def _build_bottle(rng: Generator) -> Parts:
    belly, neck = rng.uniform(0.24, 0.38), rng.uniform(0.07, 0.12)
    shoulder = rng.uniform(0.8, 1.2)
    collar = shoulder + rng.uniform(0.15, 0.4)
    mouth = collar + rng.uniform(0.2, 0.5)
    curve = (0.8 * belly, (shoulder + collar) / 2)
    return {
        "body": [revolve_profile([(0, 0), (belly, 0), (belly, shoulder), curve, (neck, collar)])],
        "neck": [revolve_profile([(neck, collar), (neck, mouth), (0, mouth)])],
    }


def _build_lamp(rng: Generator) -> Parts:
    height, hem, drop = rng.uniform(1.3, 1.9), rng.uniform(0.35, 0.55), rng.uniform(0.35, 0.55)
    return {
        "base": [make_cylinder(rng.uniform(0.22, 0.34), 0, 0.05)],
        "pole": [make_cylinder(rng.uniform(0.03, 0.05), 0, height - drop / 2, sides=8)],
        "shade": [revolve_profile([(hem, height - drop), (hem * rng.uniform(0.3, 0.7), height)])],
    }


def _build_car(rng: Generator) -> Parts:
    width, height, radius = rng.uniform(0.7, 0.9), rng.uniform(0.26, 0.36), rng.uniform(0.19, 0.25)
    roof, axle = rng.uniform(0.25, 0.36), rng.uniform(0.55, 0.68)
    cabin = revolve_profile([(0.7, 0), (rng.uniform(0.4, 0.55), roof), (0, roof)], sides=4)
    cabin = cabin * (width, 1, rng.uniform(1.0, 1.3)) + (0, height, rng.uniform(-0.3, 0))
    wheel = make_cylinder(radius, -0.07, 0.07, sides=12)[..., [1, 0, 2]]
    return {
        "body": [make_box((width, height, 2), (0, height / 2, 0))],
        "cabin": [cabin],
        "wheel": [wheel + np.array([i * width / 2, -0.04, k * axle]) for i, k in _CORNERS],
    }


def _omit_part(recipe: Recipe, part: str) -> Recipe:
    return lambda rng: {name: grids for name, grids in recipe(rng).items() if name != part}


RECIPES: dict[str, Recipe] = {
    "airplane": _build_airplane,
    "bottle": _build_bottle,
    "car": _build_car,
    "chair": _build_chair,
    "cup": _omit_part(_build_mug, "handle"),
    "desk": _build_desk,
    "lamp": _build_lamp,
    "mug": _build_mug,
    "stool": _omit_part(_build_chair, "back"),
    "table": _omit_part(_build_desk, "drawers"),
}

DECIDING_PARTS = {
    "chair": PART_NAMES.index("back"),
    "desk": PART_NAMES.index("drawers"),
    "mug": PART_NAMES.index("handle"),
}
"""The one part that tells a chair from a stool, a desk from a table and a mug from a cup."""
