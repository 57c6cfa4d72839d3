"""A model that returns boxes."""

from collections.abc import Callable
from typing import Any, get_args

import numpy as np
import torch
from torch import nn

from explainers.adapters.base import Adapter, ModelTraits
from explainers.adapters.classifier import Classifier
from explainers.adapters.collation import get_collate
from explainers.adapters.outputs import Output
from explainers.adapters.user import Convention, Interface, UserAdapter
from explainers.constants import Layout
from explainers.scenes.matching import (
    BoxScore,
)
from explainers.scenes.outputs import Detections, parse_detections
from explainers.targets import Target
from point_geometry.batch import PointBatch
from point_geometry.card import ModelCard
from point_geometry.cloud import FEATURES, Cloud
from pointlens.utils.errors import PointLensError, require

UNNAMED_CLASSES = ("object",)


class Detector(Classifier):
    """A model that returns boxes, and how to call it.

    Args:
        model: A module or a function. It may return the results of OpenPCDet or mmdetection3d,
            `boxes`, `scores` and `labels` in a dict or a tuple, or a `(D, 9)` array.
        layout: Its input, as for `Classifier`. By default `list`, unless `collate` is given.
        min_score: Detections of at least this confidence are explained.
        score: What is explained: `confidence`, or how well the `centre`, `size` or `heading`
            agrees with that on the unperturbed scan.
        first_label: The label of the first class. By default 1 for OpenPCDet's keys, otherwise 0.
        options: `card`, `collate`, `output`, `arguments` and `batch_size`, as for `Classifier`.
    """

    def __init__(
        self,
        model: nn.Module | Callable[..., Any],
        layout: Layout | None = None,
        min_score: float = 0.5,
        score: BoxScore = "confidence",
        first_label: int | None = None,
        **options: Any,
    ) -> None:
        require(0 < min_score <= 1, f"min_score is {min_score}; expected above 0, and up to 1.")
        scores = get_args(BoxScore)
        require(score in scores, f"score is {score!r}; expected one of {', '.join(scores)}.")
        output = options.get("output")
        require(output is None or callable(output), f"output is {output!r}; expected a function.")
        self.min_score, self.score, self.first_label = min_score, score, first_label
        super().__init__(model, layout or (None if options.get("collate") else "list"), **options)

    def _create_adapter(self, module: nn.Module, card: ModelCard | None) -> Adapter:
        return UserAdapter(module, card, self._declare_interface, self.arguments)

    def _declare_interface(self, adapter: UserAdapter, batch: PointBatch) -> Interface:
        """Nothing is probed: one pass of a detector can take seconds."""
        names = adapter.card.channels if adapter.card else ()
        names = names or (FEATURES,) * (FEATURES in batch.channels)
        collate = self.collate or get_collate(self.layout or "list", adapter.model, adapter.card)
        parse = self.output if callable(self.output) else lambda raw: raw
        traits = ModelTraits(
            names,
            can_batch=adapter.device.type != "cpu" or self.batch_size is not None,
            mixes_sizes=self.layout not in ("BN3", "B3N"),
            has_gradients=False,
        )
        return Interface(Convention(self.layout or "collate", collate, parse, names), traits)

    def get_score_names(self, target: Target | None, count: int) -> tuple[str, ...]:
        return self.adapter.class_names or UNNAMED_CLASSES

    def detect(self, cloud: Cloud[np.ndarray], seed: int = 0) -> Detections:
        """Return all boxes that the model finds in one cloud, whatever their confidence."""
        batch = PointBatch.pack([cloud], self.device)
        with self.session(seed), torch.no_grad():
            try:
                output = self.adapter(batch)
            except PointLensError:
                raise
            except Exception as error:  # a model may refuse an input in any way
                columns = ", ".join(("x", "y", "z", *self.adapter.get_traits(batch).channels))
                raise PointLensError(
                    f"The detector raised {type(error).__name__}: {error!s:.300}\nIt received the "
                    f"columns {columns}. Name further ones with `ModelCard(channels=...)`, or set "
                    "its input format with `Detector(model, collate=...)`."
                ) from error
        return self.read_detections(output, 1)[0]

    def read_detections(self, output: Output, cloud_count: int) -> list[Detections]:
        """Parse one call's output, and check its labels against the card."""
        results = parse_detections(output.raw, cloud_count, self.first_label)
        labels, names = np.concatenate([r.labels for r in results]), self.adapter.class_names
        require(
            labels.min(initial=0) >= 0 and (not names or labels.max(initial=0) < len(names)),
            f"The detector returns the class indices {np.unique(labels).tolist()}, which do not "
            f"fit class_names {names}. Set `Detector(model, first_label=...)` to its first label.",
        )
        return results
