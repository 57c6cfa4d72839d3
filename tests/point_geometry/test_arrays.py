import pytest
import torch

from point_geometry.arrays import select_largest


@pytest.mark.parametrize("level_count", [1, 3, 1000])
def test_select_largest_ties(level_count, device):
    generator = torch.Generator().manual_seed(0)
    priorities = torch.randint(level_count, (4, 2, 50), generator=generator).float()
    priorities[..., ::7] = -torch.inf
    sizes = torch.tensor([[0], [1], [20], [50]])
    expected = priorities.argsort(dim=2, descending=True, stable=True).argsort(2) < sizes[..., None]
    assert select_largest(priorities.to(device), sizes.to(device)).cpu().equal(expected)
