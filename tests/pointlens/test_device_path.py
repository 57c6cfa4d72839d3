"""What can be checked of the GPU's code path without a GPU."""

import math
import sys
from collections import Counter
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import reference_networks
from explainers import Classifier, Rank, Task, explain
from explainers.adapters.checked_indices import CheckedIndices
from explainers.targets import ClassTarget
from lightning_modules import load_classifier
from lightning_modules.checkpoints.loading import NETWORKS
from lightning_modules.ops.density import estimate_density
from point_geometry import Cloud, find_knn, sample_farthest_points
from point_geometry.arrays import stack_clouds
from point_geometry.network import fold_network
from point_geometry.search import farthest
from pointlens.utils import compute
from pointlens.utils.compute import TF32_MASK
from smoothing.two_ring import average_two_ring

pytestmark = pytest.mark.usefixtures("no_kernels")
aten = torch.ops.aten
SYNC_OPERATIONS = {
    "_local_scalar_dense",
    "nonzero",
    "equal",
    "masked_select",
    "_unique2",
    "is_nonzero",
}
CLOUDS = torch.rand(2, 300, 3, generator=torch.Generator().manual_seed(0))


class OperationCounter(TorchDispatchMode):
    """Counts what a device would start. Views and questions about types cost it nothing."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        self.counts[name] += not function.is_view and name not in ("_unsafe_view", "promote_types")
        return function(*args, **(kwargs or {}))


class TransferCounter(TorchFunctionMode):
    """Counts the calls that bring a tensor to the host, which a CPU never dispatches."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function in (torch.Tensor.cpu, torch.Tensor.numpy, torch.Tensor.tolist)
        return function(*args, **(kwargs or {}))


class TF32(TorchDispatchMode):
    """Rounds the factors of each matrix product, as a GPU with TF32 does."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.overloadpacket in (aten.mm, aten.bmm, aten.addmm, aten.baddbmm):
            rounded = [(x.view(torch.int32) & TF32_MASK).view(x.dtype) for x in args[-2:]]
            args = *args[:-2], *rounded
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("name", "max_count"), [("pointnet", 80), ("dgcnn", 100), ("pointconv", 220)]
)
def test_network_operation_count(name, max_count, monkeypatch):
    """Without a sampler for the device, PointConv's would run on the host."""
    monkeypatch.setattr(
        farthest, "_sample_on_host", lambda x, n, _: torch.arange(n).expand(len(x), -1)
    )
    network = fold_network(load_classifier(f"pretrained:{name}"), rough=False)
    with OperationCounter() as forward, TransferCounter() as transfers:
        logits = network(CLOUDS.clone().requires_grad_())
    with OperationCounter() as backward:
        logits.sum().backward()
    assert not transfers.count and not SYNC_OPERATIONS & (forward.counts + backward.counts).keys()
    assert forward.counts.total() <= max_count


@pytest.mark.parametrize("name", ["pointnet", "dgcnn"])
def test_training_no_host_sync(name):
    network = NETWORKS[name](5)
    with OperationCounter() as operations, TransferCounter() as transfers:
        logits, penalty = network.forward_with_penalty(CLOUDS)
        (logits.sum() + penalty).backward()
    assert not transfers.count and not SYNC_OPERATIONS & operations.counts.keys()


def test_score_subsets_no_host_sync():
    classifier = Classifier(load_classifier("pretrained:dgcnn"))
    clouds = stack_clouds([Cloud.from_arrays(CLOUDS[0].numpy())], CLOUDS.device)
    task = Task(classifier, clouds, [ClassTarget(0)], None, "")
    with classifier.session(), OperationCounter() as operations:
        task.kept_score(torch.arange(90).view(1, 3, 30), rough=True)
    assert operations.counts["topk"] == 4  # the three subsets share one call
    assert not SYNC_OPERATIONS & operations.counts.keys()


@pytest.mark.parametrize("enabled", [True, False])
def test_tf32_precision(enabled, request):
    def measure():
        return (
            find_knn(CLOUDS, CLOUDS, 10).sort().values.float(),
            estimate_density(CLOUDS, 0.1),
            average_two_ring(CLOUDS, 6, CLOUDS),
        )

    exact = measure()
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high" if enabled else "highest")
    with TF32():
        same = [torch.allclose(*pair, rtol=2e-4) for pair in zip(measure(), exact, strict=True)]
    assert same == [enabled] * 3  # unannounced, the same rounding does harm


@pytest.mark.parametrize(
    "use",
    [
        lambda x, index: x[:, index],
        lambda x, index: x[torch.tensor([True, False]), index],
        lambda x, index: x.index_select(1, index),
        lambda x, index: x.gather(1, index[None]),
        lambda x, index: x.scatter(1, index[None], 1.0),
        lambda x, index: nn.functional.embedding(index, x.T),
    ],
)
def test_checked_indices(use):
    x = torch.zeros(2, 5)
    with CheckedIndices():
        use(x, torch.tensor([0, 4]))
        with pytest.raises(IndexError, match="out of range for an axis of size 5"):
            use(x, torch.tensor([0, 5]))


@pytest.mark.parametrize("device", ["generic", "cuda"], indirect=True)
def test_probe_checks_indices(device):
    class DeviceAssert(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            try:
                return function(*args, **(kwargs or {}))
            except IndexError:
                pytest.fail("CUDA would be unusable from here on.")

    layer = nn.Linear(3, 3).to(device)

    def index_twenty_points(points):
        return layer(points[:, torch.arange(20, device=device)].mean(1))

    with DeviceAssert():
        explain(
            Classifier(index_twenty_points, "BN3"), CLOUDS[0, :40], Rank(budget=20), protocols=()
        )


def test_zheng_avoids_median():
    with OperationCounter() as operations:
        explain(Classifier(lambda x: x.mean(1), "BN3"), CLOUDS[0], "zheng", protocols=())
    assert operations.counts["sort"] and not operations.counts["median"]


def fps(points, owners, ratio, random_start):
    """Stands in for `torch_cluster.fps`, as its manual describes it."""
    assert not random_start
    clouds = points.view(int(owners.max()) + 1, -1, 3)
    chosen = reference_networks.sample_farthest(clouds, math.ceil(ratio * clouds.shape[1]))
    return (chosen + clouds.shape[1] * torch.arange(len(clouds))[:, None]).flatten()


def raise_without_cuda(*args, **kwargs):
    raise RuntimeError("Not compiled with CUDA support")


def sample_in_wrong_order(points, owners, ratio, random_start):
    return fps(points, owners, ratio, random_start).roll(1)


@pytest.mark.filterwarnings("ignore:(?s).*kernel failed")
@pytest.mark.parametrize("count", [1, 77, 310])
@pytest.mark.parametrize("installed", [fps, raise_without_cuda, sample_in_wrong_order, None])
def test_sampling_without_triton(installed, count, monkeypatch):
    start = torch.tensor([5, 290])
    expected = sample_farthest_points(CLOUDS, count, start)
    monkeypatch.setitem(sys.modules, "torch_cluster", installed and SimpleNamespace(fps=installed))
    monkeypatch.setattr(farthest, "MAX_TRITON_POINTS", 0)
    monkeypatch.setattr(compute, "GPU_DEVICES", {"cpu"})
    monkeypatch.setattr(compute, "_verify_kernel", cache(compute._verify_kernel.__wrapped__))
    check = farthest._check_sampler, CLOUDS, farthest._sample_torch_cluster
    assert compute.use_gpu_kernel(*check) == (installed is fps)
    if installed is fps:
        monkeypatch.setattr(farthest, "_sample_on_host", None)
    assert torch.equal(sample_farthest_points(CLOUDS, count, start), expected)
