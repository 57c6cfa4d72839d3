import torch

from smoothing import apply_mask
from smoothing.mask import compute_level_slopes

PYRAMID = torch.randn(2, 11, 30, 3, generator=torch.Generator().manual_seed(0))


def test_mask_endpoints_exact():
    for value, level in (0.0, 0), (1.0, 10):
        mask = torch.full((2, 30), value, requires_grad=True)
        cloud = apply_mask(PYRAMID, mask)
        assert torch.equal(cloud, PYRAMID[:, level])
        assert torch.autograd.grad(cloud.sum(), mask)[0].abs().min() > 0


def test_mask_matches_paper():
    masks = torch.rand(2, 4, 30, generator=torch.Generator().manual_seed(1)) * 0.8 + 0.1
    weights = (-2 * (10 * masks[..., None] - torch.arange(11)) ** 2).softmax(-1)
    expected = torch.einsum("bmnl,blnc->bmnc", weights, PYRAMID)
    torch.testing.assert_close(apply_mask(PYRAMID, masks), expected)


def test_mask_continuity():
    for value, level in (1e-5, 0), (1 - 1e-5, 10):
        cloud = apply_mask(PYRAMID, torch.full((2, 30), value))
        torch.testing.assert_close(cloud, PYRAMID[:, level], atol=1e-3, rtol=0)


def test_level_slopes():
    level, direction = torch.arange(11.0).view(11, 1, 1), PYRAMID[:, :1]
    straight = direction * level / 10
    torch.testing.assert_close(compute_level_slopes(straight, 3), direction.expand_as(straight))
    zigzag = straight + level % 2
    torch.testing.assert_close(
        compute_level_slopes(zigzag, 3)[:, 3:8], direction.expand(-1, 5, -1, -1)
    )
