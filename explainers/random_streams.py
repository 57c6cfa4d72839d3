"""One stream of random numbers for each cloud, drawn for all clouds at once on their device.

The generator is SplitMix64, which maps a counter to a number without any state. A stream depends
only on the seed and the cloud's set of points: not on their order, nor on the other clouds.
"""

import hashlib
import math

import torch
from torch import Tensor

_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = (30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1)


class RandomStreams:
    """The streams of `(B, N, 3)` clouds under one seed."""

    def __init__(self, points: Tensor, seed: str) -> None:
        salt = int.from_bytes(hashlib.sha256(seed.encode()).digest()[:7])
        self._keys, self._position = _mix(hash_points(points).sum(1) + salt), 0

    def draw_uniform(self, *size: int) -> Tensor:
        """Return `(B, *size)` numbers in the open interval (0, 1)."""
        start, self._position = self._position, self._position + math.prod(size)
        counters = torch.arange(start, self._position, device=self._keys.device)
        bits = _mix(self._keys.unsqueeze(1) + counters * _INCREMENT) & (2**23 - 1)
        return ((bits.float() + 0.5) / 2**23).view(len(self._keys), *size)

    def draw_normal(self, *size: int) -> Tensor:
        """Return `(B, *size)` standard normal numbers."""
        return (2 * self.draw_uniform(*size) - 1).erfinv_() * math.sqrt(2)


def hash_points(points: Tensor) -> Tensor:
    """Return an int64 hash of each point's three coordinates."""
    x, y, z = points.detach().float().contiguous().view(torch.int32).long().unbind(-1)
    return _mix(x + _mix(y + _mix(z + _INCREMENT)))


def _mix(values: Tensor) -> Tensor:
    """Scramble int64 values in place. The mask makes the shift unsigned."""
    for shift, multiplier in _ROUNDS:
        values ^= (values >> shift) & (2 ** (64 - shift) - 1)
        values *= multiplier
    return values
