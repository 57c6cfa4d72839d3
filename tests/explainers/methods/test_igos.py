import pytest
import torch

from explainers import IGOS
from explainers.methods.common.anchors import select_anchors
from explainers.methods.common.mask_objective import MaskObjective
from tests.explainers.methods.toy_models import (
    BumpNet,
    ConstantNet,
    assert_localizes_nose,
    create_task,
)


def test_igos_localization():
    assert_localizes_nose(IGOS(iterations=5, steps=5))


def test_igos_l1_term():
    # An even mask has no variation, and this model's two scores cancel.
    objective, mask = MaskObjective(IGOS(), create_task(ConstantNet())), torch.full((1, 256), 0.5)
    assert objective.compute_loss(mask).item() == pytest.approx(0.3 * 0.5)
    torch.testing.assert_close(objective.compute_gradient(mask, 2), torch.full((1, 256), 0.3 / 256))


def test_igos_tv_term():
    task = create_task(ConstantNet())
    anchors = select_anchors(task.points, 256)[0]
    mask = (anchors[:, 2] > 0).float()
    near = torch.cdist(anchors, anchors).topk(10, largest=False).indices
    expected = (mask[near] != mask[:, None]).float().mean().item()
    compute_loss = MaskObjective(IGOS(l1=0), task).compute_loss(mask[None]).item()
    assert expected > 0.02 and compute_loss == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("insertion", [0, 1, 2])
def test_igos_insertion_term(insertion):
    task, model = create_task(BumpNet()), BumpNet()
    whole, smoothed = model(task.pyramid()[0, [0, -1]]).softmax(1)[:, 0].tolist()
    compute_loss = MaskObjective(IGOS(l1=0, insertion=insertion), task).compute_loss(
        torch.ones(1, 256)
    )
    assert whole > 0.9 > 0.3 > smoothed
    assert compute_loss.item() == pytest.approx(smoothed - insertion * whole, abs=1e-4)


def test_igos_noise_scale():
    model, seen = ConstantNet(), []
    task = create_task(model)
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    MaskObjective(IGOS(insertion=0), task).compute_gradient(torch.zeros(1, 256), 1)
    assert (seen[-1] - task.points).std().item() == pytest.approx(0.02, rel=0.1)
