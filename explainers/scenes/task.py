"""What a method is given for a scan: its objects, their contexts, and shared forward passes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from explainers.adapters.classifier import Classifier
from explainers.inputs.sample import Sample
from explainers.scenes.context import measure_contexts
from explainers.scenes.targets import InstanceScore, SceneTarget
from explainers.task import Task
from pointlens.utils.errors import require
from pointlens.utils.progress import Progress

MAX_MASK_ELEMENTS = 2**24


class SceneTask:
    """One scan with K located objects. Masks and scores are on the CPU."""

    def __init__(
        self,
        classifier: Classifier,
        sample: Sample,
        target: SceneTarget,
        seed: int,
        progress: Progress | None = None,
    ) -> None:
        self.sample, self.target, self.seed = sample, target, seed
        self.task = Task.from_samples(classifier, [sample], [target], f"{seed}")
        self.task.progress = progress
        self.chunk_size = max(MAX_MASK_ELEMENTS // len(sample.cloud.index), 1)
        """The most masks of the whole scan that are held at once."""
        self.best_scores = torch.tensor([instance.score for instance in target.instances]).float()
        self.class_names = [target.get_class_name(item.class_index) for item in target.instances]
        digits = len(str(len(self.class_names) - 1))
        self.names = [f"{sample.name}/{i:0{digits}}_{n}" for i, n in enumerate(self.class_names)]
        self._tasks = [self.task]
        self.contexts = measure_contexts(
            target.instances, lambda masks: self.score_scans(torch.from_numpy(masks)).numpy()
        )
        self.setup_pass_count = self.pass_count + 1
        """Spent on locating the objects and measuring their contexts. They count in a budget."""

    @property
    def pass_count(self) -> int:
        """How many perturbed scans have been scored."""
        return sum(int(task.evaluations.sum()) for task in self._tasks)

    def score_scans(self, masks: Tensor, target: SceneTarget | None = None) -> Tensor:
        """Return the `(M, K)` scores with only the points of `(M, N)` masks over the whole scan."""
        task = self.task if target is None else replace(self.task, targets=[target])
        scores = task.score_subsets(masks[None].to(task.points.device))[0].cpu()
        require(scores.isfinite().all(), "The model returns NaN for a subset of this scan.")
        if target is None:
            self.best_scores = torch.maximum(self.best_scores, scores.amax(0))
        else:
            self.task.evaluations += len(masks)
        return scores

    def score_subsets(self, masks: Sequence[Tensor]) -> list[Tensor]:
        """Score each object's `(M, n)` masks over its context, and return its `(M,)` scores.

        All objects share the passes, but those that interfere alternate. M may differ by object.
        """
        passes = [
            torch.arange(len(own)) * context.period + context.slot
            for own, context in zip(masks, self.contexts, strict=True)
        ]
        used, scores = torch.cat(passes).unique(), [torch.zeros(0, len(masks))]
        passes = [torch.searchsorted(used, numbers) for numbers in passes]
        for start in range(0, len(used), self.chunk_size):
            count = min(self.chunk_size, len(used) - start)
            kept = torch.ones(count, len(self.sample.cloud.index), dtype=torch.bool)
            for own, numbers, context in zip(masks, passes, self.contexts, strict=True):
                rows = (numbers >= start) & (numbers < start + count)
                kept[numbers[rows, None] - start, torch.from_numpy(context.indices)] = own[rows]
            scores.append(self.score_scans(kept))
        table = torch.cat(scores)
        return [table[numbers, index] for index, numbers in enumerate(passes)]

    def create_sample(self, index: int, extra: np.ndarray | None = None) -> Sample:
        """Return one object's context and the `extra` indices as a sample, with the rest fixed."""
        cloud, source, indices = self.sample.cloud, self.sample.source, self.contexts[index].indices
        indices = indices if extra is None else np.union1d(indices, extra)
        rows = np.append(indices, np.delete(cloud.index, indices))
        assert source is not None
        return replace(
            self.sample,
            name=self.names[index],
            cloud=cloud[indices],
            target=InstanceScore(self.target, index),
            source=replace(source, cloud=cloud[rows], source_points=source.source_points[rows]),
            region=cloud[rows[len(indices) :]],
        )

    def create_task(self, index: int) -> Task:
        """Return an ordinary task on one object's context."""
        sample, target = self.create_sample(index), InstanceScore(self.target, index)
        sample = replace(sample, source=None)  # no method may work on the whole scan
        task = Task.from_samples(self.task.classifier, [sample], [target], f"{self.seed}")
        task.progress = self.task.progress
        self._tasks.append(task)
        return task
