import sys
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path

from pointlens.memory import reuse_freed_memory
from pointlens.utils.arguments import CONFIG_FLAGS, move_configs_first
from pointlens.utils.errors import exit_on_user_error, require

CONFIGS = Path(str(files("pointlens.configs")))
BUILTIN_CONFIGS = sorted(path.stem for path in CONFIGS.glob("*.yaml"))


def resolve_configs(arguments: list[str]) -> list[str]:
    """Let `--config dgcnn` name a shipped config when there is no such file."""
    resolved: list[str] = []
    for argument in arguments:
        if argument.startswith("--config="):
            resolved.append("--config")
            argument = argument.removeprefix("--config=")
        if resolved and resolved[-1] in CONFIG_FLAGS and not Path(argument).is_file():
            path = Path(argument)
            require(
                path.stem in BUILTIN_CONFIGS and path.parent.name in ("", "configs"),
                f"No config {argument}. Give a file or one of: {', '.join(BUILTIN_CONFIGS)}.",
            )
            argument = str(CONFIGS / f"{path.stem}.yaml")
        if resolved and resolved[-1] in CONFIG_FLAGS:
            require(Path(argument).read_bytes().strip(), f"The config {argument} is empty.")
        resolved.append(argument)
    return resolved


def main() -> None:
    if sys.argv[1:] in ([], ["-h"], ["--help"]):  # skips the slow import of Lightning
        print(
            "usage: pointlens train {fit,validate,test} --config CONFIG [--data.root DIR] ...\n\n"
            f"CONFIG is a YAML file or one of: {', '.join(BUILTIN_CONFIGS)}.\n"
            "Run `pointlens train fit --help` for all options."
        )
        return
    with exit_on_user_error(), ExitStack() as exit_stack:
        sys.argv[1:] = resolve_configs(sys.argv[1:])
        if not sys.argv[1].startswith("-"):  # the subcommand
            sys.argv[2:] = move_configs_first(sys.argv[2:])
        reuse_freed_memory()
        from train.cli import TrainCLI

        TrainCLI(exit_stack).print_summary()


if __name__ == "__main__":
    main()
