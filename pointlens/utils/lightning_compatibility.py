"""Compatibility with `pytorch_lightning` and `lightning.pytorch`, whose classes are unrelated."""

import sys
from typing import Any


def add_unified_lightning_base(cls: type, base: str) -> None:
    """Add `lightning.pytorch`'s class `base` to the bases of `cls`, if that package is loaded.

    A Trainer checks types with `isinstance`. Importing the package here would slow start-up and
    reconfigure the other package's logger.
    """
    unified = getattr(sys.modules.get("lightning.pytorch"), base, None)
    if unified is not None and not issubclass(cls, unified):
        cls.__bases__ += (unified,)


def get_wandb_loggers(trainer: Any) -> list[Any]:
    """Return the W&B loggers of `trainer`, from either package."""
    modules = (sys.modules.get(f"{n}.loggers") for n in ("pytorch_lightning", "lightning.pytorch"))
    classes = tuple(loggers.WandbLogger for loggers in modules if loggers)
    return [logger for logger in trainer.loggers if isinstance(logger, classes)]
