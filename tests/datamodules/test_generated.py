import numpy as np
import pytest

from datamodules import DECIDING_PARTS, PART_NAMES, GeneratedShapes
from datamodules.primitives import make_box, sample_surfaces
from datamodules.shape_recipes import RECIPES
from pointlens.utils.errors import PointLensError


def test_normalised_and_unique():
    data = GeneratedShapes(2, 2, num_points=64, val_fraction=0)
    points = np.concatenate([data.split("train").points, data.split("test").points])
    assert points.shape == (40, 64, 3) and points.dtype == np.float32
    np.testing.assert_allclose(points.mean(axis=1), 0, atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(points, axis=2).max(axis=1), 1, atol=1e-6)
    assert len(np.unique(points, axis=0)) == 40


def test_independent_of_sizes():
    small, large = GeneratedShapes(1, 1).split("test"), GeneratedShapes(5, 3).split("test")
    assert np.array_equal(small.points, large.points[::3])


def test_selected_classes(rebuild):
    data = rebuild(GeneratedShapes(test_size=1, classes=["table", "mug"]))
    selected, complete = data.split("test"), GeneratedShapes(test_size=1).split("test")
    assert data.class_names == ("table", "mug") and selected.labels.tolist() == [0, 1]
    assert np.array_equal(
        selected.points[1], complete.points[complete.names.index("mug_test_0000")]
    )
    for classes in ["mug"], ["mug", "mug"], ["mug", "sofa"]:
        with pytest.raises(PointLensError, match="two or more different"):
            GeneratedShapes(classes=classes)


@pytest.mark.parametrize(("whole", "rest"), [("mug", "cup"), ("chair", "stool"), ("desk", "table")])
def test_deciding_parts(whole, rest):
    with_part, without = (RECIPES[name](np.random.default_rng(0)) for name in (whole, rest))
    del with_part[PART_NAMES[DECIDING_PARTS[whole]]]
    np.testing.assert_equal(with_part, without)

    data = GeneratedShapes(test_size=4)
    test = data.split("test")
    fractions = (test.parts == DECIDING_PARTS[whole]).mean(axis=1)
    assert np.array_equal(fractions > 0.05, test.labels == data.class_names.index(whole))


def test_part_labels():
    data = GeneratedShapes(test_size=1)
    chair = data.split("test").subset([data.class_names.index("chair")])
    heights = chair.points[..., 1]
    back, leg = (heights[chair.parts == PART_NAMES.index(part)] for part in ("back", "leg"))
    assert back.min() >= leg.max()


def test_sample_surfaces_by_area():
    boxes = [make_box((1, 1, 1), (0, 0, 0)), make_box((2, 2, 2), (9, 0, 0))]
    points, grid_indices = sample_surfaces(boxes, 5000, np.random.default_rng(0))
    assert grid_indices.mean() == pytest.approx(0.8, abs=0.02)
    np.testing.assert_allclose(np.abs(points[grid_indices == 0]).max(axis=1), 0.5)
