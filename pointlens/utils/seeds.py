"""Seed derivation."""

import numpy as np


def derive_seed(*numbers: int) -> int:
    """Return a 32-bit seed that depends on all `numbers`."""
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])
