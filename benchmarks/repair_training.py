"""Small PointNets on ModelNet40 classes with injected cues, for the shortcut benchmarks."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from datamodules import ShapeSet
from datamodules.shortcut_injection import inject_colour_tag, inject_shortcut
from lightning_modules.networks import PointNet

FURNITURE = ("bed", "bench", "desk", "dresser", "night_stand", "piano", "sofa", "table", "tv_stand")
"""Classes that are easily confused, so that a shortcut pays off."""
CLASS_COUNT, BATCH_SIZE, TRAINING_POINTS = 5, 24, 256
COLOUR_RANGE = 0.25, 0.75
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def select_classes(shapes: ShapeSet, classes: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the points of the shapes in `classes`, and their labels as indices into it."""
    rows = np.flatnonzero(np.isin(shapes.labels, classes))
    return shapes.points[rows], np.array([classes.index(label) for label in shapes.labels[rows]])


def add_cue(points: np.ndarray, mask: np.ndarray, kind: str, seed: int) -> Tensor:
    """Inject a blob, a spike or a tag into the clouds in `mask`. A tag gives all clouds colours."""
    clouds = []
    for index, cloud in enumerate(points):
        rng = np.random.default_rng([seed, index])
        if kind == "tag":
            colours = rng.uniform(*COLOUR_RANGE, 3) + rng.normal(0, 0.03, cloud.shape)
            colours = inject_colour_tag(cloud, colours, rng) if mask[index] else colours
            cloud = np.hstack([cloud, colours])
        elif mask[index]:
            cloud = inject_shortcut(cloud, "blob" if kind == "blob" else "spike", rng)
        clouds.append(cloud)
    return torch.tensor(np.array(clouds), dtype=torch.float32)


def train_network(
    points: Tensor,
    labels: np.ndarray,
    seed: int,
    steps: int,
    transforms: Sequence[Callable[[Tensor], Tensor]] = (),
) -> PointNet:
    """Train on class-balanced batches, on a GPU if there is one."""
    torch.manual_seed(seed)
    targets = torch.tensor(labels)
    channels = ("colour",) * (points.shape[2] > 3)
    network = PointNet(labels.max() + 1, width=128, dropout=0.1, channels=channels).to(DEVICE)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    for step in range(steps):
        rows = torch.multinomial(1 / targets.bincount()[targets], BATCH_SIZE)
        batch = points[rows]
        for transform in transforms:
            batch = torch.stack([transform(cloud) for cloud in batch])
        count = TRAINING_POINTS if step < 0.9 * steps else points.shape[1]
        batch = batch[:, torch.randperm(points.shape[1])[:count]]
        logits, penalty = network.forward_with_penalty(batch.to(DEVICE))
        optimiser.zero_grad()
        (cross_entropy(logits, targets[rows].to(DEVICE), label_smoothing=0.1) + penalty).backward()
        optimiser.step()
        schedule.step()
    return network.eval()
