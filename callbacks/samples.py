"""Builds the classifier and the samples of an explanation run from the user's objects."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pytorch_lightning.utilities import CombinedLoader
from torch import nn

from explainers.adapters.classifier import Classifier
from explainers.adapters.evidence import find_output_evidence
from explainers.api import as_classifier
from explainers.inputs.parsing import parse_cloud
from explainers.inputs.preprocessing import wrap_cloud
from explainers.inputs.sample import Sample
from explainers.scenes.detector import Detector
from explainers.scenes.inputs import load_scene
from lightning_modules.detector import PillarDetector
from point_geometry.card import ModelCard

ClassifierFactory = Callable[[Any], nn.Module | Classifier]


def get_shape_datamodule(trainer: Any) -> Any:
    """Return the trainer's `ShapeDataModule` or None. Duck-typed: it must not be imported here."""
    data = getattr(trainer, "datamodule", None)
    return data if hasattr(data, "split") and hasattr(data, "get_source_settings") else None


def build_classifier(module: nn.Module, factory: ClassifierFactory | None, data: Any) -> Classifier:
    """Return a classifier with its own card, or else that of `module`, or else that of `data`."""
    model = factory(module) if factory else module
    classifier = Detector(model) if isinstance(model, PillarDetector) else as_classifier(model)
    classifier.adapter.evidence |= find_output_evidence(module)
    module_card = getattr(module, "card", None)
    card = classifier.card or (module_card if isinstance(module_card, ModelCard) else None)
    if data is not None:
        card = card or ModelCard(None, data.num_points, data.up_axis, data.channels, "unit")
        card = replace(card, class_names=card.class_names or data.class_names)
    return classifier if card == classifier.card else classifier.replace(card=card)


def build_loader_sample(classifier: Classifier, name: str, item: Any, label: int | None) -> Sample:
    """Wrap a batch `item` without preprocessing: it is already what the model takes."""
    card = classifier.card or ModelCard()
    points, boxes = item if isinstance(item, tuple) else (item, None)
    cloud = parse_cloud(points, card.channels, exact=True)
    if isinstance(classifier, Detector):
        return load_scene(classifier, name, cloud, labels=boxes)
    return replace(wrap_cloud(name, cloud, card.up_axis), label=label)


def count_unpadded_rows(loaders: Any, loader_index: int, batch_index: int) -> int | None:
    """Return how many rows precede the repeats that a `DistributedSampler` appends, if known."""
    combined = loaders if hasattr(loaders, "flattened") else CombinedLoader(loaders)
    batches: Any = getattr(combined.flattened[loader_index], "batch_sampler", None)
    sampler: Any = getattr(batches, "sampler", None)
    if not (hasattr(sampler, "total_size") and hasattr(batches, "batch_size")):
        return None
    sample_count = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))
    return max(sample_count - batch_index * batches.batch_size, 0)
