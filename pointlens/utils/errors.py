"""The error for problems that a user can fix, and how commands report it.

Messages name Python arguments in backticks, such as `ModelCard(num_points=...)`. The explain
command rewrites those as its options.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class PointLensError(ValueError):
    """Bad input or settings. The message names the cause and the fix."""


def require(condition: object, message: str) -> None:
    """Raise `PointLensError(message)` unless `condition` holds."""
    if not condition:
        raise PointLensError(message)


def get_root_message(error: BaseException) -> str:
    """Return the message of the `PointLensError` that caused `error`, or else that of `error`."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, PointLensError):
        cause = cause.__cause__ or cause.__context__
    return str(cause or error)


@contextmanager
def exit_on_user_error(translate: Callable[[str], str] = str) -> Iterator[None]:
    """Exit with the message, rewritten by `translate`, instead of a traceback."""
    try:
        yield
    except (PointLensError, OSError) as error:
        sys.exit(f"error: {translate(str(error))}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
