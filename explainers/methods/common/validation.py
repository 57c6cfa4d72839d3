"""Validation of a method's parameters."""

from pointlens.utils.errors import require


def require_at_least(method: object, **minimums: float) -> None:
    """Raise `PointLensError` if a named field of `method` is below its minimum."""
    for name, minimum in minimums.items():
        value = getattr(method, name)
        require(value >= minimum, f"{name} is {value}, but must be at least {minimum}.")
