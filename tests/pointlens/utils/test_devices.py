import pytest
import torch

from pointlens.utils.devices import CudaRedirectMode


@pytest.mark.parametrize(
    ("move", "dtype"),
    [
        (lambda x: x.type(torch.cuda.FloatTensor), torch.float32),
        (lambda x: x.type("torch.cuda.LongTensor"), torch.int64),
        (lambda x: x.type(dtype=torch.cuda.HalfTensor), torch.float16),
        (lambda x: x.type(torch.int32), torch.int32),
        (lambda x: x.to(0), torch.float64),
        (lambda x: x.to(x.get_device(), torch.float32, True), torch.float32),
        (lambda x: torch.ones(2, device=0), torch.float32),
        (lambda x: torch.nn.LayerNorm(2).to(0).weight, torch.float32),
    ],
)
def test_cuda_redirect(move, dtype):
    with CudaRedirectMode(torch.device("cpu")):
        result = move(torch.ones(2, dtype=torch.float64))
    assert (result.device.type, result.dtype, result.tolist()) == ("cpu", dtype, [1, 1])
