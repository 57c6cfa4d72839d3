"""Evidence on what a model's output means, from its loss, its saved settings and its labels."""

import inspect
import re
from contextlib import suppress
from typing import Any, Literal

from torch import nn

Evidence = Literal["softmax", "multilabel", "regression", "classes"]
"""`classes` says that the outputs are class scores, but not how they are normalised."""
_PATTERNS: dict[Evidence, str] = {
    "softmax": r"(?<!binary_)cross_?entropy|nll_?loss|multiclass",
    "multilabel": r"binary_cross_entropy|\bbce|multi_?label(?!\W*(false|none))|sigmoid_focal",
    "regression": r"(mse|l1|huber|cosine_?embedding)_?loss|triplet",
    "classes": r"\b(num|n)_?class",
}


def find_output_evidence(source: Any) -> set[Evidence]:
    """Return the evidence in a module's losses and hyper-parameters, or in saved settings."""
    parts = [source]
    if isinstance(source, nn.Module):
        parts = [getattr(source, name, "") for name in ("hparams", "saved_objective")]
        parts += [type(module).__name__ for module in source.modules()]
        with suppress(OSError, TypeError):  # a class of an interactive session has no source
            parts.append(inspect.getsource(type(source)) * hasattr(source, "training_step"))
    text = re.sub(r"#.*", "", "\n".join(map(str, parts))).lower()
    return {kind for kind, pattern in _PATTERNS.items() if re.search(pattern, text)}
