"""User text made safe for file names and for display."""

import hashlib
import re

_PLAIN_NAME = re.compile(r"[a-z0-9](?:[a-z0-9_.-]{0,62}[a-z0-9_])?")
_WINDOWS_DEVICE = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)")
_READABLE_BYTES = 64
_ABSOLUTE_DIRECTORY = re.compile(
    r"""(?<![^\s'"`(\[=,])  # at the start of a word:
    (?:[A-Za-z]:)?[/\\]+    # the root,
    (?:(?!\s)(?:(?!\.\w+\s|:\s)[^/\\"\n])+(?<![\s'(\[=,])[/\\]+)+  # and every directory
    """,
    re.VERBOSE,
)


def hash_text(name: str) -> str:
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:12]


def make_file_stem(name: str) -> str:
    """Return a file stem that is unique to `name`, even on a case-insensitive file system.

    A plain lower-case name is its own stem. Any other keeps a readable suffix and gains a
    hash, after a `~`, which plain names cannot contain.
    """
    if _PLAIN_NAME.fullmatch(name) and not _WINDOWS_DEVICE.match(name):
        return name
    return _append_hash(name)


def make_dotless_stem(name: str) -> str:
    """Like `make_file_stem`, but without dots, for use after a dot separator."""
    return _append_hash(name) if "." in name else make_file_stem(name)


def _append_hash(name: str) -> str:
    words = re.sub(r"[^\w-]+", "_", name).encode()[-_READABLE_BYTES:].decode(errors="ignore")
    return f"{words.strip('_-') or 'unnamed'}~{hash_text(name)}"


def strip_directories(text: str, keep_hash: bool = False) -> str:
    """Reduce each absolute path in `text` to its file name, after a hash of the rest if asked."""
    return _ABSOLUTE_DIRECTORY.sub(lambda m: f"~{hash_text(m[0])}/" if keep_hash else "", text)


def sanitize_text(text: str, max_length: int | None = None) -> str:
    """Replace control characters in `text`, and truncate its middle to `max_length` characters."""
    text = "".join(char if char.isprintable() else "\N{REPLACEMENT CHARACTER}" for char in text)
    if max_length is None or len(text) <= max_length:
        return text
    head = (max_length - 1) // 2
    return f"{text[:head]}…{text[head + 1 - max_length :]}"
