"""How much the score depends on each channel."""

from dataclasses import replace

import torch

from explainers.results import ChannelScores
from explainers.task import Task
from point_geometry.batch import PointBatch


def compute_channel_scores(task: Task) -> list[dict[str, ChannelScores]]:
    """Return each sample's scores with one channel shuffled among the points, and set to zero."""
    task, whole = replace(task, seed=f"{task.seed} channels"), task.whole
    rows = torch.arange(len(task.targets), device=task.points.device).unsqueeze(1)
    results: list[dict[str, ChannelScores]] = [{} for _ in task.targets]
    for name in task.traits.channels:
        values = whole.channels[name]
        order = task.draw(torch.rand, values.shape[1]).argsort(1)
        scores = []
        for other in values[rows, order], torch.zeros_like(values):
            batch = PointBatch.from_dense(replace(whole, channels={**whole.channels, name: other}))
            selected = task.select_scores(
                task.classifier.score_batch(batch, task.targets[0]), batch
            )
            scores.append(task.targets[0].to_score(selected).tolist())
        for result, shuffled, zeroed in zip(results, *scores, strict=True):
            result[name] = ChannelScores(shuffled=shuffled, zeroed=zeroed)
    return results
