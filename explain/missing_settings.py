"""Collecting every missing setting into one error, with the command that supplies them."""

import shlex
from collections.abc import Callable

from jsonargparse import Namespace

from explain.messages import find_options
from lightning_modules.checkpoints.loading import read_checkpoint
from lightning_modules.checkpoints.saved_settings import extract_card_fields
from pointlens.utils.errors import PointLensError

_CHOICE_OPTIONS = ("--up", "--frame", "--layout", "--output")
"""Options whose errors list every valid value."""
_CARD_OPTIONS = {
    "class_names": "NAME ...",
    "num_points": "N",
    "model_up": "x|y|z",
    "frame": "unit|given",
    "channels": "NAME ... (if it takes more than x y z)",
}


def collect_missing_settings(
    error: PointLensError,
    options: Namespace,
    arguments: list[str],
    dry_run: Callable[[Namespace], object],
) -> PointLensError:
    """Return `error`, extended by the errors that would follow it.

    Args:
        error: What preparing the run raised.
        options: The parsed options for one checkpoint.
        arguments: The command-line arguments.
        dry_run: Prepares a run. It is repeated with a trial value for each missing setting.
    """
    messages, additions, trial = [str(error)], [], options.clone()
    while suggestions := find_options(messages[-1]):
        flag = suggestions[0][0]
        candidates = [words[1:] for words in suggestions if words[0] == flag and words[1:]]
        if not candidates or trial.get(flag[2:]):
            break
        additions.append(f"{flag} {'|'.join(dict.fromkeys(map(shlex.join, candidates)))}")
        if flag not in _CHOICE_OPTIONS:
            break
        try:
            dry_run(trial.update(candidates[0][0], flag[2:]))
            break
        except PointLensError as next_error:
            messages.append(str(next_error))
    if not additions:
        return error
    if len(messages) > 1:
        numbered = [f"{number}. {message}" for number, message in enumerate(messages, 1)]
        messages = [f"{len(messages)} settings need your input.", *numbered]
    command = f"pointlens explain {shlex.join(arguments)} {' '.join(additions)}"
    messages.append(f"\nFill in each ... or choose from each a|b, and run:\n  {command}")
    if options.model or additions[0].startswith("--model "):
        recorded = extract_card_fields(read_checkpoint(options.ckpt))
        unknown = [k for k in _CARD_OPTIONS if trial[k] is None and k not in recorded]
        usage = " ".join(f"--{name} {_CARD_OPTIONS[name]}" for name in unknown)
        messages += [f"Add these too, as the model was trained: {usage}"] * bool(unknown)
    return PointLensError("\n".join(messages))
