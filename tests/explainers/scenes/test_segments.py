import numpy as np
import pytest
import torch

from benchmarks.scene_models import (
    CUE_CENTRE,
    CUE_RADIUS,
    REGION_CENTRE,
    CueSegmenter,
    generate_room,
)
from explainers import Random, Rank
from pointlens import Classifier, PointLensError, Region, explain

ROOM = generate_room(10_000)
REGION = Region(centre=REGION_CENTRE, radius=0.4)
CENTRES = np.array([[1.5, 1.5, 0], [4.5, 3.5, 0]])


def create_segmenter(model):
    return Classifier(model, layout="list", output="logits")


def label_discs(clouds):
    """Give class 1 to a disc at each of `CENTRES`, as far as its half at larger x is present."""
    results = []
    for cloud in clouds:
        logits = torch.zeros(len(cloud), 2)
        logits[:, 1] = -3
        for offsets in cloud[None] - torch.tensor(CENTRES)[:, None]:
            inside = offsets.norm(dim=1) < 0.6
            logits[inside, 1] = (inside & (offsets[:, 0] > 0)).sum() / 12 - 2
        results.append(logits)
    return results


def explain_cue(saturation):
    room = generate_room(60_000)
    model = create_segmenter(CueSegmenter(room, saturation))
    result = explain(model, room, target=REGION, protocols=())
    return result.saliency[0].numpy(), np.linalg.norm(room - CUE_CENTRE, axis=1)


def test_finds_cue_without_halo():
    saliency, distances = explain_cue(saturation=1.0)
    assert saliency[distances < CUE_RADIUS].mean() > 0.5
    assert saliency[distances > 0.3].max() < 0.1


def test_finds_redundant_cue():
    """Any two of the cue's points suffice, so its outline is resolved less sharply."""
    saliency, distances = explain_cue(saturation=0.1)
    assert distances[saliency.argmax()] < 2 * CUE_RADIUS
    assert saliency[distances > 0.3].max() < 0.1


def test_finds_weak_cue():
    """The cue changes the score by less than the tolerance of a context."""
    segmenter = CueSegmenter(ROOM)
    model = create_segmenter(lambda clouds: [logits / 20 for logits in segmenter(clouds)])
    result = explain(model, ROOM, target=REGION, protocols=())
    assert np.linalg.norm(ROOM[result.saliency.argmax()] - CUE_CENTRE) < 0.3


class RandomMethod(Random):
    role = "method"


def test_random_patch_test():
    regions = [Region(centre=centre, radius=0.6, interior=True) for centre in CENTRES]
    result = explain(create_segmenter(label_discs), ROOM, [Rank(100), RandomMethod()], regions)
    for shape in result.shapes:
        assert [heatmap.patch_test["passed"] for heatmap in shape.heatmaps] == [True, False]


def test_regions_share_passes():
    regions = [Region(centre=centre, radius=0.6, interior=True) for centre in CENTRES]
    result = explain(create_segmenter(label_discs), ROOM, Rank(budget=100), regions)
    for shape, saliency, centre in zip(result.shapes, result.saliency, CENTRES, strict=True):
        inside = np.linalg.norm(ROOM - centre, axis=1) < 0.6
        needed = inside & (ROOM[:, 0] > centre[0])
        assert needed[saliency.topk(needed.sum()).indices].mean() > 0.75
        expected = label_discs([torch.tensor(ROOM)])[0][inside].softmax(1)[:, 1].mean()
        assert shape.scene["score"] == pytest.approx(float(expected))
        assert shape.heatmaps[0].evaluations == 100
        assert len(shape.points) < len(ROOM) / 8


def test_region_points_stay():
    counts, inside = [], np.linalg.norm(ROOM - CENTRES[0], axis=1) < 0.6

    def count_and_label(clouds):
        counts.extend(int(((c - torch.tensor(CENTRES[0])).norm(dim=1) < 0.6).sum()) for c in clouds)
        return label_discs(clouds)

    result = explain(create_segmenter(count_and_label), ROOM, Rank(budget=30), Region(inside))
    assert set(counts[-60:]) == {inside.sum()}
    assert len(result.shapes[0].subject.region.index) == inside.sum()
    assert not result.saliency.any()


def test_wrong_segments():
    truth = np.zeros(len(ROOM), int)
    truth[np.linalg.norm(ROOM - CENTRES[0], axis=1) < 0.6] = 1
    truth[ROOM[:, 2] > 2] = 255  # unlabelled
    result = explain(create_segmenter(label_discs), ROOM, Rank(budget=30), labels=truth)
    (record,) = (shape.scene for shape in result.shapes)
    assert (record["outcome"], record["class_name"], record["true_class_name"]) == (
        "wrong_segment",
        "class 1",
        "class 0",
    )
    assert record["box"][:3] == pytest.approx(CENTRES[1], abs=0.1)


def test_label_count_mismatch():
    with pytest.raises(PointLensError, match="each of its 10000 points"):
        explain(create_segmenter(label_discs), ROOM, labels=np.zeros(500, int))


def test_point_limit(monkeypatch):
    monkeypatch.setattr("explainers.inputs.regions.MAX_SCENE_POINTS", 9000)
    with pytest.raises(PointLensError, match="expected 16 to 9,000"):
        explain(create_segmenter(label_discs), ROOM, target=REGION)
