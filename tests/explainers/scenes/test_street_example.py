import numpy as np
import torch

from datamodules.street_scene import CLASS_NAMES, generate_street_scan
from lightning_modules.detector import PillarDetector
from point_geometry.boxes import compute_box_distances, compute_iou


def test_boxes_hold_their_points():
    points, labels = generate_street_scan(1)
    assert np.array_equal(points, generate_street_scan(1)[0])
    assert set(labels[:, 7]) == set(range(len(CLASS_NAMES)))
    raised = points[points[:, 2] > -1.6, :3]
    assert all((compute_box_distances(raised, box) < 0.03).sum() >= 8 for box in labels[:, :7])


def test_detector_fits_one_scan(monkeypatch):
    torch.manual_seed(0)
    points, labels = generate_street_scan(1)
    batch = {"points": [torch.from_numpy(points)], "boxes": [torch.from_numpy(labels)]}
    model = PillarDetector(width=8)
    monkeypatch.setattr(model, "log", lambda *args, **kwargs: None)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(120):
        optimizer.zero_grad()
        model.training_step(batch).backward()
        optimizer.step()
    (result,) = model.eval()(batch["points"])
    is_confident = result["scores"] > 0.5
    iou = compute_iou(labels[:, :7], result["boxes"][is_confident].detach().numpy())
    assert iou.max(1).min() > 0.25
    assert result["labels"][is_confident][iou.argmax(1)].tolist() == labels[:, 7].tolist()
