"""A progress bar over shapes that also counts forward passes."""

import sys
import threading
from typing import Self

from tqdm.auto import tqdm


class Progress:
    def __init__(self, shapes: int, shown: bool | None = None) -> None:
        """With `shown=None`, the bar appears after one second, in terminals and notebooks."""
        interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._lock = threading.RLock()
        self.total, self.finished, self.passes = shapes, 0, 0
        self._needs_header = shown is not False
        self._bar = tqdm(
            total=shapes,
            unit="shape",
            disable=not (shapes and (interactive if shown is None else shown)),
            delay=1 if shown is None else 0,
            smoothing=0.05,
            miniters=0,
            mininterval=0.2 if interactive else 30,  # a log file needs few lines
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()

    def reset(self, shapes: int) -> None:
        """Set the total number of `shapes`."""
        self.total = self._bar.total = shapes

    def print_header(self, text: str) -> None:
        """Print the first `text` that is passed, unless `shown` is False."""
        with self._lock:
            if self._needs_header:
                self._needs_header = False
                tqdm.write(text, sys.stderr)

    def add(self, shapes: int = 0, passes: int = 0) -> None:
        """Count finished `shapes` and forward `passes`."""
        with self._lock:
            self.finished += shapes
            self.passes += passes
            self._bar.set_postfix_str(f"{self.passes:,} passes", refresh=False)
            self._bar.update(shapes)
