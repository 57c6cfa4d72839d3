"""The Triton kernels: parity on a GPU or in Triton's interpreter, and compilation without a GPU."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from lightning_modules import load_classifier
from lightning_modules.checkpoints.loading import NETWORKS
from lightning_modules.ops import edges
from point_geometry import find_knn, sample_farthest_points
from point_geometry.network import fold_network
from point_geometry.search.neighbours import gather_points
from pointlens.utils import compute
from smoothing import CurvatureFlow

triton = pytest.importorskip("triton")

from lightning_modules.ops import triton_kernels as ops_kernels  # noqa: E402
from point_geometry.search import triton_kernels as search_kernels  # noqa: E402
from smoothing import triton_kernels as smoothing_kernels  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:(?s).*kernel failed")
IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DTYPES = [torch.float32, torch.float16]


@pytest.fixture(params=["interpreter" if IS_INTERPRETED else "cuda"])
def gpu(request, monkeypatch):
    """The device on which the Triton kernels run."""
    torch.manual_seed(0)
    if request.param == "interpreter":
        monkeypatch.setattr(compute, "GPU_DEVICES", {"cpu"})
        monkeypatch.setattr(compute, "KERNEL_DEVICES", set())
        return "cpu"
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return "cuda"


def test_parity_in_subprocess():
    """Triton reads TRITON_INTERPRET on import."""
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "interpreter"]
    subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


@pytest.mark.parametrize(("point_count", "k"), [(1, 1), (33, 33), (70, 20), (259, 41)])
@pytest.mark.parametrize(
    ("channel_count", "dtype"), [(3, torch.float32), (5, torch.float32), (64, torch.float16)]
)
def test_knn_ties(gpu, point_count, k, channel_count, dtype):
    points = torch.randint(3, (2, point_count, channel_count)).to(gpu, dtype)
    points[:, 32::32] = points[:, :1]  # duplicates in one tile column force further scans
    queries = points[:, :67]
    distances = (queries.unsqueeze(2) - points.unsqueeze(1)).square().sum(3)
    expected, indices = (
        distances.sort(dim=2, stable=True),
        search_kernels.find_knn(queries, points, k),
    )
    assert distances.gather(2, indices).equal(expected.values[..., :k])
    assert indices.sort().values.diff().all()
    assert channel_count != 3 or indices.equal(expected.indices[..., :k])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_knn_non_finite(gpu, value):
    points = torch.full((1, 45, 3), value, device=gpu)
    indices = search_kernels.find_knn(points, points, 45)
    assert indices.min() >= 0 and indices.max() < 45


@pytest.mark.parametrize("point_count", [1, 300, 1025])
def test_farthest_ties(gpu, point_count):
    from point_geometry.search.farthest import _sample_on_host

    points = torch.randint(9, (2, point_count, 3)).float().to(gpu)
    start, count = torch.tensor([0, point_count - 1], device=gpu), min(point_count, 30)
    assert sample_farthest_points(points, count, start).equal(_sample_on_host(points, count, start))


@pytest.mark.parametrize("moments", [False, True])
def test_edge_gradients(gpu, moments):
    projections = torch.randn(3, 37, 2 * 70, device=gpu, requires_grad=True)
    neighbours = torch.randint(37, (3, 37, 5), device=gpu)  # with duplicates
    other, centre = projections.chunk(2, 2)
    values = gather_points(other, neighbours) + centre.unsqueeze(2)
    statistics = torch.stack([values, values.square()]).mean((1, 2, 3))
    results = []
    for maxima, means in (
        edges.reduce_edges(projections, neighbours, moments),
        (values.amax(2), statistics * moments),
    ):
        loss = maxima.sin().sum() + 100 * means.sin().sum()
        results.append([maxima, means.float(), *torch.autograd.grad(loss, projections)])
    assert "Triton" in results[0][0].grad_fn.name()
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("point_count", [1, 131])
def test_pooling(gpu, point_count, dtype):
    x = torch.randint(-1, 2, (2, point_count, 70)).to(gpu, dtype)
    weight, bias = torch.randint(-2, 3, (150, 70)).to(x), torch.randn(150, device=gpu)
    values = (x @ weight.T).float()
    assert ops_kernels.find_linear_argmax(x, weight).equal(values.argmax(1))
    values = torch.nn.functional.leaky_relu(values + bias, 0.2)
    expected = torch.stack([values.amax(1), values.mean(1)], 1)
    torch.testing.assert_close(ops_kernels.pool_linear(x, weight, bias, 0.2), expected)


def test_half_step_duplicates(gpu, monkeypatch):
    points = torch.randn(2, 67, 3, device=gpu)
    points[:, 40:50] = points[:, :10]
    result = CurvatureFlow().apply_half_step(points, 7, -1.0)
    monkeypatch.setattr("smoothing.curvature.use_gpu_kernel", lambda *_: False)
    expected = CurvatureFlow().apply_half_step(points, 7, -1.0)
    assert not result.equal(expected)
    torch.testing.assert_close(result, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", NETWORKS)
@torch.no_grad()
def test_folded_precision(gpu, name, shapes, monkeypatch):
    if gpu == "cpu":  # the checks take a minute in the interpreter, and run in the other tests
        monkeypatch.setattr(compute, "_verify_kernel", lambda *_: True)
    network = load_classifier(f"pretrained:{name}").to(gpu)
    points = torch.tensor(shapes.points[6:7, :61], device=gpu)
    exact, rough = (fold_network(network, rough)(points) for rough in (False, True))
    expected = network.double()(points.double()).float()
    assert rough.dtype == torch.float32
    torch.testing.assert_close(exact, expected, rtol=0, atol=1e-4)
    assert 1e-5 < (rough - expected).norm() / expected.norm() < 0.02


def test_failed_check_falls_back(gpu, monkeypatch):
    def find_first_points(queries, points, k):
        return torch.arange(k, device=gpu).expand(*queries.shape[:2], -1)

    monkeypatch.setattr(search_kernels, "find_knn", find_first_points)
    monkeypatch.setattr(compute, "_verify_kernel", compute._verify_kernel.__wrapped__)
    points = torch.randn(1, 50, 3, device=gpu)
    with pytest.warns(UserWarning, match="kernel failed"):
        assert find_knn(points, points, 1).flatten().tolist() == list(range(50))


@pytest.mark.parametrize("capability", [80, 90])
def test_compilation(capability, monkeypatch):
    """Each kernel compiles for the target, and only once for all point counts and batch sizes."""
    driver = SimpleNamespace(
        get_current_device=lambda: capability,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", capability, 32),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    binaries = {}

    def compile_kernel(kernel, program_count, *arguments, **options):
        result = kernel.warmup(*arguments, grid=(program_count,), enable_fp_fusion=True, **options)
        binaries[result.hash] = result.asm["cubin"]

    for module in search_kernels, ops_kernels, smoothing_kernels:
        monkeypatch.setattr(module, "launch_kernel", compile_kernel)
    for size in (1, 1), (2, 50), (16, 1024):
        points, features = torch.zeros(*size, 3), torch.zeros(*size, 64)
        neighbours = search_kernels.find_knn(points, points, 4)
        search_kernels.find_knn(features.half(), features.half(), size[1])
        search_kernels.sample_farthest_points(points, size[1], torch.zeros(size[0]).long())
        smoothing_kernels.apply_half_step(points, neighbours, 0.7, 18)
        maxima, sums = ops_kernels.reduce_edges(features, neighbours, None, 1, True)
        ops_kernels.reduce_edges_backward(features, neighbours, maxima, sums.float())
        ops_kernels.pool_linear(features.half(), torch.zeros(128, 64).half(), torch.zeros(128), 0.2)
    assert len(binaries) == 8 and all(binaries.values())
