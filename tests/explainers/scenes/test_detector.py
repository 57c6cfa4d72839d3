import numpy as np
import pytest
import torch

from explainers import Occam, Rank
from pointlens import Box, Detector, ModelCard, PointLensError, explain, summarize_objects
from tests.explainers.scenes.toy_detector import (
    NAMES,
    SIZE,
    ToyDetector,
    create_box,
    create_detector,
    generate_scan,
    select_front_top,
    select_near,
)

BOXES = [create_box(8, -6), create_box(24, 5)]
SCAN = generate_scan(BOXES)


def find_entry(result, box):
    (index,) = np.flatnonzero(np.isclose(result.boxes, box, atol=1e-5).all(1))
    return result.shapes[index], result.saliency[index].numpy()


def compute_precision(saliency, expected):
    return expected[np.argsort(-saliency)[: expected.sum()]].mean()


@pytest.fixture(scope="module")
def result():
    return explain(create_detector(BOXES), SCAN)


@pytest.mark.parametrize("box", BOXES)
def test_finds_needed_part(result, box):
    shape, saliency = find_entry(result, box)
    assert compute_precision(saliency, select_front_top(SCAN, box)) > 0.8
    assert not saliency[np.linalg.norm(SCAN - box[:3], axis=1) > 4].any()
    assert shape.scene["outside_fraction"] == pytest.approx(0, abs=1e-6)
    assert shape.heatmaps[0].curves["dropping"].gap > 0.6
    assert shape.heatmaps[0].reliability > 0.5


def test_reported_score_is_models(result):
    expected = sorted(ToyDetector(BOXES).detect(SCAN)["scores"].tolist(), reverse=True)
    assert [s.probabilities[s.target] for s in result.shapes] == pytest.approx(expected)
    assert result.targets == ["car", "car"]
    assert result.saliency.shape == (2, len(SCAN))


def test_budget_is_shared():
    model = ToyDetector(BOXES)
    result = explain(Detector(model), SCAN, Rank(budget=60), protocols=())
    assert len(model.call_sizes) == result.shapes[0].heatmaps[0].evaluations == 60
    assert model.call_sizes[0] == len(SCAN)


def test_seed_and_batching(result):
    assert explain(create_detector(BOXES, batch_size=7), SCAN).saliency.equal(result.saliency)
    assert not explain(create_detector(BOXES), SCAN, seed=1).saliency.equal(result.saliency)


def test_context_reaches_distant_cue():
    cue = np.array([8, -1.5, 1.0])
    scan = generate_scan(BOXES, [cue])
    result = explain(create_detector(BOXES, {0: lambda p: select_near(p, cue).sum() / 60}), scan)
    (shape, saliency), (other, _) = (find_entry(result, box) for box in BOXES)
    assert shape.scene["margin"] > 3.5 > 2 * other.scene["margin"]
    assert shape.scene["outside_fraction"] == 1
    assert saliency[select_near(scan, cue)].mean() > 4 * np.median(saliency[saliency > 0])


def test_interfering_neighbours_alternate():
    boxes = [create_box(8, -6), create_box(8, -3), create_box(24, 5)]
    scan = generate_scan(boxes)
    needed = select_front_top(scan, boxes[1])
    factors = {0: lambda points: select_front_top(points, boxes[1]).sum() / needed.sum()}
    result = explain(create_detector(boxes, factors), scan)
    (first, saliency), (second, own), (third, _) = (find_entry(result, box) for box in boxes)
    assert [s.scene["neighbours"] for s in (first, second, third)] == [
        [second.name],
        [first.name],
        [],
    ]
    assert compute_precision(saliency, needed | select_front_top(scan, boxes[0])) > 0.6
    assert compute_precision(own, needed) > 0.7
    assert first.heatmaps[0].evaluations <= 200


@pytest.mark.parametrize(("occluder", "tolerated"), [((5, -6, 1), 10), ((11, -8, 1), 2)])
def test_miss_shows_occluder(occluder, tolerated):
    occluder = np.array(occluder)
    scan = generate_scan(BOXES, [occluder])
    detector = create_detector(
        BOXES, {0: lambda p: np.exp(-select_near(p, occluder).sum() / tolerated)}
    )
    result = explain(detector, scan, target=Box(BOXES[0][:3], SIZE, label="car"))
    (shape,), (saliency,) = result.shapes, result.saliency.numpy()
    assert (shape.scene["outcome"], shape.scene["score"], shape.scene["recovered"]) == (
        "miss",
        0,
        True,
    )
    assert shape.heatmaps[0].signed
    assert compute_precision(-saliency, select_near(scan, occluder)) > 0.8
    assert saliency[select_near(scan, occluder)].mean() < -0.3
    assert saliency[select_front_top(scan, BOXES[0])].mean() > 0.2


def test_labels_give_outcomes(tmp_path):
    np.save(tmp_path / "scan.npy", SCAN)
    rows = [(BOXES[0], "Car"), (BOXES[1], "Tram"), ([15, 0, 9, 1, 1, 1, 0], "van")]
    (tmp_path / "scan.txt").write_text("".join(f"{' '.join(map(str, b))} {n}\n" for b, n in rows))
    result = explain(create_detector(BOXES), tmp_path / "scan.npy", Rank(40), labels=tmp_path)
    records = {shape.scene["outcome"]: shape.scene for shape in result.shapes}
    assert len(result.shapes) == 3
    assert records["hit"]["box"] == BOXES[0].tolist()
    assert records["false_positive"]["true_class_name"] == "Tram"
    assert (records["miss"]["recovered"], records["miss"]["point_count"]) == (False, 0)
    assert result.shapes[-1].heatmaps[0].constant


def test_heading_score():
    class TurningDetector(ToyDetector):
        def detect(self, points):
            heading = 1 - select_front_top(points, BOXES[0]).sum() / 45
            return np.array([[*BOXES[0][:6], heading, 0.9, 0]])

    detector, expected = TurningDetector(BOXES), select_front_top(SCAN, BOXES[0])
    assert not explain(Detector(detector), SCAN, Rank(40)).saliency.any()
    saliency = explain(Detector(detector, score="heading"), SCAN).saliency[0].numpy()
    assert compute_precision(saliency, expected) > 0.8


def test_miss_ignores_geometric_score():
    detector = create_detector(BOXES, {0: lambda points: 0.3}, score="size")
    boxes = [Box(box[:3], SIZE) for box in (BOXES[0], BOXES[1], BOXES[1])]
    miss, *others = (shape.scene for shape in explain(detector, SCAN, Rank(30), boxes).shapes)
    assert (miss["score_name"], miss["recovered"]) == ("confidence", False)
    assert [(other["outcome"], other["score"]) for other in others] == [("detection", 1)] * 2


def test_other_methods():
    occam = Occam(budget=400, keep_polynomial=(0.3,))
    result = explain(create_detector(BOXES[:1]), SCAN, [occam, "height", "random"])
    gaps = {h.method: h.curves["dropping"].gap for h in result.shapes[0].heatmaps}
    assert gaps["occam"] > gaps["random"] + 0.2
    assert compute_precision(result.saliency[0].numpy(), select_front_top(SCAN, BOXES[0])) > 0.5


def test_no_detections():
    result = explain(create_detector(BOXES, min_score=0.95), SCAN)
    assert (result.shapes, result.boxes.shape) == ([], (0, 7))


def test_nan_rows_keep_alignment(result):
    scan = np.insert(SCAN, 0, np.nan, axis=0)
    saliency = explain(create_detector(BOXES), scan).saliency
    assert saliency[:, 0].isnan().all()
    torch.testing.assert_close(saliency[:, 1:], result.saliency)


def test_class_summary(result):
    overall, near, far = summarize_objects(result.shapes)
    assert [s["count"] for s in (overall, near, far)] == [2, 1, 1]
    assert far["distance_range"] == [20, 40]
    x, _, z = overall["positions"][np.argmax(overall["saliency"])]
    assert x > 0.2 * SIZE[0]
    assert z > 0


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (create_detector(BOXES), {"target": Box((0, 0, 0), SIZE, label="bus")}, "not among"),
        (create_detector(BOXES), {"target": "car"}, r"is a `Box"),
        (create_detector(BOXES), {"up": "y"}, "z up"),
        (create_detector(BOXES), {"labels": np.zeros((2, 5))}, r"expected \(D, 8\)"),
        (create_detector(BOXES), {"method": Rank(20), "classes": "car"}, "for classifiers"),
        (create_detector(BOXES), {"method": "gradcam"}, "Use rank"),
        (create_detector(BOXES, first_label=1), {}, "first_label"),
        (Detector(lambda clouds: clouds[0][:, 3]), {}, "IndexError(.|\n)*columns x, y, z"),
        (
            Detector(ToyDetector(BOXES)),
            {"target": Box((0, 0, 0), SIZE, label="car")},
            "class_names",
        ),
        (ToyDetector(BOXES), {"target": Box((0, 0, 0), SIZE)}, r"Detector\(model\)"),
        (
            Detector(ToyDetector(BOXES), card=ModelCard(NAMES, channels=("intensity",))),
            {},
            "intensity",
        ),
    ],
)
def test_invalid_request(model, options, message):
    with pytest.raises(PointLensError, match=message):
        explain(model, SCAN, **options)
