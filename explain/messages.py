"""Rewriting the Python arguments in library messages as command-line options."""

import ast
import re
import shlex

from explain.options import build_parser

_CODE_SPAN = re.compile(r"`([^`\n]+)`")
_OPTION_NAMES = {"up_axis": "model_up", "arguments": "forward_args", "method": "methods"}
_CLASS_OPTIONS = {
    "Region": "--region",
    "Similarity": "--similar_to",
    "Versus": "--versus",
    "Box": "--box",
}


def translate_arguments(message: str) -> str:
    """Replace each backticked span such as `ModelCard(up_axis="z")` with `--model_up z`."""
    return _CODE_SPAN.sub(
        lambda span: " ".join(map(shlex.join, _parse_options(span[1]))) or span[0], message
    )


def find_options(message: str) -> list[list[str]]:
    """Return the options that `message` suggests, each as its flag followed by its values."""
    return [words for code in _CODE_SPAN.findall(message) for words in _parse_options(code)]


def _parse_options(code: str) -> list[list[str]]:
    if flags := [
        [flag] for name, flag in _CLASS_OPTIONS.items() if re.search(rf"\b{name}\b", code)
    ]:
        return flags
    try:
        tree = ast.parse(re.sub(r"=(?=[,)])", "=...", f"_({code})"))
    except SyntaxError:
        return []
    keywords = {str(k.arg): k.value for k in ast.walk(tree) if isinstance(k, ast.keyword)}
    if code.startswith("load_classifier(") and keywords and "model" not in keywords:
        settings = ", ".join(f"{name}: {ast.unparse(value)}" for name, value in keywords.items())
        return [["--model_args", f"{{{settings}}}".replace("'", "")]]
    options = {_OPTION_NAMES.get(name, name): value for name, value in keywords.items()}
    defined = build_parser().get_defaults()
    words = [[f"--{k}", *_format_values(value)] for k, value in options.items() if k in defined]
    return words or [["--detect"]] * code.startswith("Detector(")


def _format_values(node: ast.expr) -> list[str]:
    if isinstance(node, ast.List | ast.Tuple):
        return [word for element in node.elts for word in _format_values(element)]
    if isinstance(node, ast.Constant):
        return [] if node.value is ... or node.value is True else [str(node.value)]
    return [ast.unparse(node).replace("'", "")] if isinstance(node, ast.Dict) else []
