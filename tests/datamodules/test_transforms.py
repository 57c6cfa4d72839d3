import json
from itertools import product

import numpy as np
import pytest
import torch

from datamodules import Augmentation
from point_geometry import Cloud, RandomOcclusion, RandomOutliers, RandomShortcut, normalise
from point_geometry.patches import extract_patch
from pointlens.utils.errors import PointLensError
from tests.datamodules.test_base import fit, make_data

POINTS = np.random.default_rng(0).random((200, 3), np.float32)


def make_findings(channels):
    cloud = Cloud.from_arrays(np.r_[np.full((10, 3), 9.0), POINTS[10:]], channels)
    return {"shortcuts": [{"patches": [extract_patch(cloud, np.arange(10))], "attached": False}]}


def test_occlusion_keeps_rows_and_type():
    points = torch.from_numpy(np.c_[POINTS, POINTS.sum(1)])
    torch.manual_seed(0)
    results = [RandomOcclusion(0.5)(points) for _ in range(40)]
    counts = np.array([len(result.unique(dim=0)) for result in results])
    assert 10 < (counts < 200).sum() < 30 and 60 <= counts.min() < 100
    for result in results:
        assert result.shape == points.shape
        torch.testing.assert_close(result[:, :3].sum(1), result[:, 3])


def test_unit_clouds_are_renormalised():
    result = RandomOutliers(1)(normalise(POINTS), np.random.default_rng(0))
    assert not np.allclose(result, normalise(POINTS))
    np.testing.assert_allclose(result, normalise(result), atol=1e-6)


def test_shortcut_independent_of_input():
    findings, rng = make_findings({"colour": np.ones((200, 3))}), np.random.default_rng(0)
    clean = np.c_[POINTS, 0 * POINTS]
    tainted = clean.copy()
    tainted[:10, :3], tainted[10:20, 3:] = 9, 1
    for points, probability in product([clean, tainted], [0, 1]):
        result = RandomShortcut(findings, ["colour"], probability)(points, rng)
        is_inserted, is_coloured = result[:, 0] == 9, result[:, 3] == 1
        assert is_inserted.sum() == pytest.approx(10 * probability, abs=2 * probability)
        assert (~is_inserted & is_coloured).any() == probability
    with pytest.raises(PointLensError, match=r"channels \['colour'\]"):
        RandomShortcut(findings)


@pytest.mark.parametrize("text", ["", "[]", '{"shortcuts": []}', '{"shortcuts": [{"class": "a"}]}'])
def test_invalid_findings(tmp_path, text):
    (tmp_path / "findings.json").write_text(text)
    with pytest.raises(PointLensError, match="findings"):
        RandomShortcut(tmp_path)


def test_datamodule_options(tmp_path, rebuild):
    (tmp_path / "findings.json").write_text(json.dumps(make_findings({})))
    augmentation = Augmentation(outliers=0.5, shortcuts=str(tmp_path))
    data = make_data(augmentation=augmentation)
    model, repeated = fit(data, 1), fit(rebuild(data), 1)
    torch.testing.assert_close(model.trained, repeated.trained, rtol=0, atol=0)
    # The distant patch shrinks the rest of a cloud.
    is_shrunk = torch.cat([batch[0] for batch in model.trained]).norm(dim=2).median(1).values < 0.2
    assert 0.2 < is_shrunk.float().mean() < 0.8
    np.testing.assert_array_equal(model.validated[0][0], data.split("val").points[:8])
