"""Attaching the arguments that vary by sample or by point to their samples, as channels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from explainers.adapters.arguments import split_argument
from explainers.adapters.classifier import Classifier
from explainers.inputs.parsing import Content
from explainers.inputs.sample import Sample
from point_geometry.batch import PointBatch
from point_geometry.cloud import ARGUMENT_PREFIX, Cloud
from pointlens.utils.errors import require

Bindings = dict[str, list[np.ndarray]]
"""Each input's rows, by the name of the channel that carries the argument."""


def bind_arguments(
    classifier: Classifier, contents: Sequence[Content], load: Callable[[int, Content], Sample]
) -> list[Callable[[], Sample]]:
    """Return a loader for each input, which is `load` with the input's arguments attached."""

    def load_bound(bindings: Bindings, row: int) -> Sample:
        content, values = contents[row], {name: rows[row] for name, rows in bindings.items()}
        per_sample = {name: rows for name, rows in values.items() if len(rows) == 1}
        if isinstance(content, Cloud):
            return load(row, _attach(content, values))
        sample = load(row, content)
        region = sample.region and _attach(sample.region, per_sample)
        return replace(sample, cloud=_attach(sample.cloud, per_sample), region=region)

    sizes = [len(content.index) if isinstance(content, Cloud) else -1 for content in contents]
    splits = (split_argument(name, value, sizes) for name, value in classifier.arguments.items())
    first = contents[0]
    is_bound = isinstance(first, Sample) and ARGUMENT_PREFIX in "".join(first.cloud.channels)
    bindings = {} if is_bound else dict(filter(None, splits))
    # A constant may have the size of the input by chance, so each reading is tried on the model.
    for channel in list(bindings):
        others = {name: rows for name, rows in bindings.items() if name != channel}
        per_point, name = len(bindings[channel][0]) > 1, channel.rpartition(":")[2]
        count = 7 if len(contents) % 3 == 0 else 3
        varies, is_constant = (
            _accepts(classifier, partial(load_bound, chosen, 0), count, int(per_point))
            for chosen in (bindings, others)
        )
        require(
            varies != is_constant or not varies or (bindings[channel][0].ndim > 1 and per_point),
            f"The argument {name} has a row for each {'point' if per_point else 'input'}, but the "
            "model also accepts it whole. Bind a constant with functools.partial, or pass varying "
            "values as a channel with `Classifier(model, collate=...)`.",
        )
        bindings = others if is_constant and not varies else bindings
    return [partial(load_bound, bindings, row) for row in range(len(contents))]


def _attach(cloud: Cloud[np.ndarray], values: dict[str, np.ndarray]) -> Cloud[np.ndarray]:
    count = len(cloud.index)
    rows = {name: np.broadcast_to(v, (count, *v.shape[1:])).copy() for name, v in values.items()}
    return replace(cloud, channels={**cloud.channels, **rows})


def _accepts(classifier: Classifier, load: Callable[[], Sample], count: int, removed: int) -> bool:
    """Return whether the model accepts `count` copies of a sample without its last points."""
    fresh = classifier.replace()
    try:
        with fresh.session(), torch.no_grad():
            batch = PointBatch.pack([load().cloud], fresh.device)
            fresh.adapter(batch.repeat_first([batch.sizes[0] - removed] * count))
    except Exception:  # a model may refuse an input in any way
        return False
    return True
