"""Sends the results of an explanation run to the loggers, and writes its report."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from pytorch_lightning import LightningModule, Trainer
from torch import Tensor

import saliency_reports
from callbacks.run_directories import REPORTED_MARKER
from pointlens.utils.errors import PointLensError
from pointlens.utils.lightning_compatibility import get_wandb_loggers
from saliency_reports import ResultFolder, reporting
from saliency_reports.findings.reliance_metrics import compute_reliance_metrics

log = logging.getLogger(__name__)


def log_error(action: str, error: Exception) -> None:
    message = f"{action} failed, and training continues. {type(error).__name__}: {error}"
    log.error(message, exc_info=None if isinstance(error, PointLensError | OSError) else error)


@contextmanager
def log_errors(action: str) -> Iterator[None]:
    """Log and suppress any exception from `action`, so that training continues."""
    try:
        yield
    except Exception as error:
        log_error(action, error)


def log_results(
    trainer: Trainer, results: ResultFolder, previous: ResultFolder | None, prefix: str
) -> dict[str, float]:
    """Write the summary, send the media to W&B, and return the scalars for all loggers."""
    summary = reporting.finish_results(results, report=False)
    for logger in get_wandb_loggers(trainer):
        media = saliency_reports.wandb_media(results, summary, prefix)
        logger.log_metrics(media, trainer.global_step)
    reliance = compute_reliance_metrics(results, previous, prefix)
    return saliency_reports.scalar_metrics(summary, prefix) | reliance


def log_confusion(
    trainer: Trainer, module: LightningModule, results: ResultFolder, prefix: str
) -> None:
    counts, names = getattr(module, "confusion", None), results.class_names
    if not isinstance(counts, Tensor) or counts.shape != (len(names), len(names)):
        return  # a user's module may use that attribute for something else
    with log_errors("Logging the confusion matrix"):
        for logger in get_wandb_loggers(trainer):
            chart = saliency_reports.wandb_confusion(counts.cpu().numpy(), names)
            logger.log_metrics({f"{prefix}_tables/confusion": chart}, trainer.global_step)


def log_report(trainer: Trainer, results: ResultFolder, key: str) -> None:
    with log_errors("Writing the report"):
        reporting.finish_results(results)
        print(f"Report: {results.report_path}")
        for logger in get_wandb_loggers(trainer):
            logger.log_metrics({key: saliency_reports.wandb_report(results)}, trainer.global_step)
        (results.path / REPORTED_MARKER).touch()
