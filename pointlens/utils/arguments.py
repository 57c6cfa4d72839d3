"""Command-line argument handling shared by the commands."""

CONFIG_FLAGS = "--config", "-c"


def move_configs_first(arguments: list[str]) -> list[str]:
    """Move config options to the front, so that jsonargparse lets the others override them."""
    configs: list[str] = []
    others: list[str] = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        is_config = previous in CONFIG_FLAGS or argument.partition("=")[0] in CONFIG_FLAGS
        (configs if is_config else others).append(argument)
    return configs + others
