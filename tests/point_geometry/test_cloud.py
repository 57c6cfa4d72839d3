import numpy as np
import torch
import trimesh
from torch import nn

from explainers import Classifier, Task
from explainers.targets import ClassTarget
from point_geometry import Cloud, Shape, sample_shape
from point_geometry.arrays import stack_clouds


def test_sample_shape_channels():
    ball = trimesh.creation.icosphere(3)
    points = np.asarray(ball.vertices)
    channels = {"normal": points, "height": points[:, 2:], "part": 7 * (points[:, 2:] > 0)}
    for faces in None, np.asarray(ball.faces):
        shape = Shape(points, faces, channels=channels)
        sampled = sample_shape(shape, 300, up="z", model_up="y")
        found, source = sampled.cloud.channels, sampled.source_points
        np.testing.assert_allclose(found["normal"], source[:, [0, 2, 1]], atol=0.1)
        np.testing.assert_allclose(found["height"], source[:, 2:], atol=1e-6)
        assert set(found["part"].ravel()) == {0, 7}
        assert (found["part"][source[:, 2] > 0.1] == 7).all()


def test_kept_score_preserves_channels():
    seen = []

    class Watcher(ClassTarget):
        def compute_scores(self, output, batch):
            seen.append(batch)
            return super().compute_scores(output, batch)

    points = np.random.default_rng(0).random((32, 3), np.float32)
    clouds = stack_clouds([Cloud.from_arrays(points, {"x": points[:, :1]})], torch.device("cpu"))
    model = nn.Sequential(nn.Linear(3, 2), nn.AdaptiveMaxPool2d((1, 2)), nn.Flatten())
    kept = torch.tensor([[[3, 5, 8, 13, 21, 30]]])
    Task(Classifier(model), clouds, [Watcher(0)], None, "").kept_score(kept)
    assert torch.equal(seen[0].point_index, kept[0, 0])
    assert torch.equal(seen[0].positions, torch.tensor(points)[kept[0, 0]])
    assert torch.equal(seen[0].channels["x"], seen[0].positions[..., :1])
