"""The manual's recipes, on stand-ins with the frameworks' call signatures and output types."""

import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from explainers import Rank
from pointlens import Detector, explain
from tests.commands import REPOSITORY
from tests.explainers.scenes.toy_detector import NAMES, ToyDetector, create_box, generate_scan

BOXES = [create_box(8, -6)]
SCAN = np.pad(generate_scan(BOXES), ((0, 0), (0, 1)))
TOY = ToyDetector(BOXES)


class DatasetTemplate:
    def __init__(self, dataset_cfg, class_names, training=True):
        assert not training

    def prepare_data(self, data_dict):
        return data_dict

    @staticmethod
    def collate_batch(batch_list):
        rows = [np.insert(item["points"], 0, i, axis=1) for i, item in enumerate(batch_list)]
        return {"points": np.concatenate(rows), "batch_size": len(batch_list)}


class Detector3DTemplate(torch.nn.Module):
    def load_params_from_file(self, filename, logger):
        pass

    def cuda(self):
        return self

    def forward(self, batch_dict):
        points = batch_dict["points"]
        results = TOY([points[points[:, 0] == i, 1:] for i in range(batch_dict["batch_size"])])
        return [{f"pred_{k}": v + (k == "labels") for k, v in r.items()} for r in results], {}


def inference_detector(model, pcds):
    samples = []
    for result in map(TOY.detect, pcds):
        result["boxes"][:, 2] -= result["boxes"][:, 5] / 2
        boxes = SimpleNamespace(tensor=result["boxes"])
        fields = {"bboxes_3d": boxes, "scores_3d": result["scores"], "labels_3d": result["labels"]}
        samples.append(SimpleNamespace(pred_instances_3d=SimpleNamespace(**fields)))
    return samples, [{} for _ in pcds]


MODULES = {
    "pcdet.config": {
        "cfg": SimpleNamespace(DATA_CONFIG={}, MODEL={}, CLASS_NAMES=list(NAMES)),
        "cfg_from_yaml_file": lambda cfg_file, config: config,
    },
    "pcdet.datasets": {"DatasetTemplate": DatasetTemplate},
    "pcdet.models": {
        "build_network": lambda model_cfg, num_class, dataset: Detector3DTemplate(),
        "load_data_to_gpu": lambda batch: batch.update(points=torch.from_numpy(batch["points"])),
    },
    "pcdet.utils.common_utils": {"create_logger": lambda: None},
    "mmdet3d.apis": {
        "inference_detector": inference_detector,
        "init_model": lambda config, checkpoint: SimpleNamespace(dataset_meta={"classes": NAMES}),
    },
}


@pytest.mark.parametrize("name", ["load_openpcdet", "load_mmdetection3d"])
def test_recipe(name, monkeypatch):
    for module, members in MODULES.items():
        monkeypatch.setitem(sys.modules, module, SimpleNamespace(**members))
    page, names = (REPOSITORY / "docs" / "detectors.md").read_text("utf-8"), {"Detector": Detector}
    (code,) = (block for block in re.findall(r"(?s)```python\n(.*?)```", page) if name in block)
    exec(code, names)
    result = explain(names[name]("config", "checkpoint"), SCAN, Rank(budget=30), protocols=())
    assert result.targets == ["car"]
    np.testing.assert_allclose(result.boxes, BOXES, atol=1e-6)
    assert result.saliency.any()
