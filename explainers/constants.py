"""The names that users choose among. Nothing here imports PyTorch, so `--help` stays quick."""

from pkgutil import iter_modules
from typing import Literal, get_args

from explainers import methods

Layout = Literal["BN3", "B3N", "geometric", "pos_batch", "list", "pointcept"]
LAYOUTS: tuple[Layout, ...] = get_args(Layout)
PROBED_LAYOUTS = LAYOUTS[:4]
"""Tried when none is declared. Only these get repeated points, if they refuse a small cloud."""
OUTPUT_KINDS = (
    *("logits", "log_probabilities", "probabilities", "logit", "sigmoids", "multilabel"),
    *("embedding", "value"),
)
Protocol = Literal["dropping", "smoothing"]
PROTOCOLS: tuple[Protocol, ...] = get_args(Protocol)
"""The first is shown first in tables and captions."""
Role = Literal["method", "control", "comparator"]
"""Controls and comparators ignore the model. A method must beat the controls."""
METHOD_NAMES = tuple(module.name for module in iter_modules(methods.__path__) if not module.ispkg)
