"""What only a real GPU can show."""

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LambdaCallback

from benchmarks import reference_networks
from datamodules import GeneratedShapes
from explainers import Classifier, Rank, explain
from lightning_modules import DGCNNClassifier, load_classifier
from lightning_modules.checkpoints.loading import NETWORKS
from lightning_modules.ops.density import estimate_density
from point_geometry import find_knn, sample_farthest_points
from point_geometry.network import fold_network
from point_geometry.search import farthest
from smoothing import build_pyramid
from tests.explainers.methods.test_methods import FAST_METHODS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("size", [1, 300, 1024, 1025, farthest.MAX_TRITON_POINTS])
@pytest.mark.parametrize("sampler", ["triton", "torch_cluster"])
def test_sampling_matches_cpu(sampler, size):
    pytest.importorskip(sampler)
    # Distances on a grid are exact, so both sides see the same ties.
    points = torch.randint(1000, (3, size, 3), generator=torch.Generator().manual_seed(0)).float()
    start, count = torch.tensor([0, size // 2, size - 1]), min(size, 100)
    actual = getattr(farthest, f"_sample_{sampler}")(points.cuda(), count, start.cuda())
    assert torch.equal(actual.cpu(), sample_farthest_points(points, count, start))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_network_no_host_sync(name, training, request):
    pytest.importorskip("triton")
    network, clouds = NETWORKS[name](5).cuda().train(training), torch.rand(2, 600, 3).cuda()
    network(clouds).sum().backward()  # verifies the kernels
    request.addfinalizer(lambda: torch.cuda.set_sync_debug_mode("default"))
    torch.cuda.set_sync_debug_mode("error")
    network(clouds).sum().backward()
    with pytest.raises(RuntimeError, match="synchronizing"):
        clouds.sum().item()


@pytest.mark.parametrize("rough", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_folded_no_host_sync_or_recompilation(name, rough, request, monkeypatch):
    triton = pytest.importorskip("triton")
    network = fold_network(NETWORKS[name](5).cuda().eval().requires_grad_(False), rough)
    network(torch.rand(2, 600, 3, device="cuda"))
    monkeypatch.setattr(triton.knobs.runtime, "jit_cache_hook", lambda **_: pytest.fail("compiled"))
    request.addfinalizer(lambda: torch.cuda.set_sync_debug_mode("default"))
    torch.cuda.set_sync_debug_mode("error")
    for batch_size, point_count in (1, 64), (16, 101), (3, 1024):
        assert network(torch.rand(batch_size, point_count, 3, device="cuda")).shape == (
            batch_size,
            5,
        )


def test_training_step_no_host_sync(request, tmp_path):
    pytest.importorskip("triton")
    request.addfinalizer(lambda: torch.cuda.set_sync_debug_mode("default"))

    def set_sync_mode(trainer, *_):
        torch.cuda.set_sync_debug_mode("error" if 2 <= trainer.global_step < 6 else "default")

    data = GeneratedShapes(train_size=8, num_points=128, batch_size=4)
    callback = LambdaCallback(on_train_batch_end=set_sync_mode)
    settings = {"logger": False, "enable_checkpointing": False, "limit_val_batches": 0}
    trainer = Trainer(
        accelerator="cuda",
        devices=1,
        max_steps=7,
        callbacks=callback,
        default_root_dir=tmp_path,
        **settings,
    )
    trainer.fit(DGCNNClassifier(class_names=data.class_names, num_points=128), data)
    assert trainer.global_step == 7


def test_pyramid_batch_invariance(shapes):
    points = torch.tensor(shapes.points[:5]).cuda()
    points[1, :9] = points[1, 9:18]  # this cloud has fewer distinct points than the others
    torch.testing.assert_close(build_pyramid(points), torch.cat(list(map(build_pyramid, points))))


def test_tf32_precision(request):
    clouds = torch.rand(4, 512, 3, generator=torch.Generator().manual_seed(0)).cuda()
    lists, density = find_knn(clouds, clouds, 20).sort().values, estimate_density(clouds, 0.1)
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high")
    assert (find_knn(clouds, clouds, 20).sort().values != lists).any(2).float().mean() < 1e-3
    torch.testing.assert_close(estimate_density(clouds, 0.1), density, rtol=2e-4, atol=0)


@pytest.mark.parametrize("name", [*NETWORKS, "plain"])
def test_explanation_matches_cpu(name, shapes):
    torch.manual_seed(0)
    model = reference_networks.DGCNN() if name == "plain" else load_classifier(f"pretrained:{name}")
    method, actual = Rank(budget=100, rough=False), []
    for device in "cpu", "cuda":
        explained = explain(model.to(device), shapes.points[6], method, protocols=["dropping"])
        actual += explained.shapes
    on_cpu, on_gpu = actual
    np.testing.assert_allclose(on_gpu.probabilities, on_cpu.probabilities, atol=2e-3)
    assert np.corrcoef(on_gpu.heatmaps[0].saliency, on_cpu.heatmaps[0].saliency)[0, 1] > 0.9


@pytest.mark.parametrize("name", NETWORKS)
def test_deterministic_mode(name, shapes, request, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    classifier = Classifier(load_classifier(f"pretrained:{name}").cuda())
    methods = list(FAST_METHODS.values())
    first, second = (explain(classifier, shapes.points[6], methods).shapes[0] for _ in range(2))
    for one, other in zip(first.heatmaps, second.heatmaps, strict=True):
        assert np.array_equal(one.saliency, other.saliency), one.method
