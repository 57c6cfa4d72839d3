import sys

from explain.messages import translate_arguments
from explain.options import build_parser
from pointlens.memory import freeze_imports, reuse_freed_memory
from pointlens.utils.arguments import move_configs_first
from pointlens.utils.errors import exit_on_user_error
from pointlens.utils.import_isolation import isolate_imports


def main() -> None:
    options = build_parser().parse_args(move_configs_first(sys.argv[1:]))
    with exit_on_user_error(translate_arguments):
        reuse_freed_memory()
        with freeze_imports(), isolate_imports():
            from explain.command import run_command

        run_command(options)


if __name__ == "__main__":
    main()
