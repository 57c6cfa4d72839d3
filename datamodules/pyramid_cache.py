"""Smoothing pyramids, kept on disk."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from datamodules.cache_entries import get_entry_path, read_entry, write_entry
from pointlens.utils.cache import get_cache_directory
from pointlens.utils.errors import require
from smoothing import Flow
from smoothing.pyramid import DEFAULT_FLOW, build_pyramid

FORMAT_VERSION = 1
"""Raise this when the entries' format or the smoothing's output changes."""


class PyramidCache:
    """A disk cache around `build_pyramid`, shared across runs and processes."""

    def __init__(
        self, folder: str | Path | None = None, flow: Flow = DEFAULT_FLOW, required: bool = False
    ) -> None:
        self.folder = get_cache_directory() / "pyramids" if folder is None else Path(folder)
        self.flow, self.required = flow, required

    def __call__(self, points: Tensor) -> Tensor:
        """Return the `(B, 11, N, 3)` float32 pyramids of `(B, N, 3)` `points`, on their device."""
        require(
            points.ndim == 3 and points.shape[2] == 3 and len(points),
            f"The pyramid cache takes points of shape (B, N, 3), not {tuple(points.shape)}.",
        )
        points = points.detach().float()
        # The flow is chaotic, so each kind of device gives its own pyramid.
        settings = f"{FORMAT_VERSION} {self.flow!r} {points.device.type} ".encode()
        paths = [get_entry_path(self.folder, settings + c.tobytes()) for c in points.cpu().numpy()]
        cached = {path: levels for path in paths if (levels := read_entry(path)) is not None}
        missing = {path: row for row, path in enumerate(paths) if path not in cached}
        if missing:
            built = build_pyramid(points[list(missing.values())], flow=self.flow)
            for path, levels in zip(missing, built.cpu().numpy(), strict=True):
                write_entry(path, levels, self.required)
                cached[path] = levels.ravel()
        pyramids = torch.from_numpy(np.stack([cached[path] for path in paths]))
        return pyramids.view(len(points), -1, *points.shape[1:]).to(points.device)
