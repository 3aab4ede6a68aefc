"""The SDK's subpaths, which are any text, as logical paths, which a restore can write."""

import contextlib
import re
import textwrap

from sessync.claude.files import LOAD_CACHE, TRANSCRIPT, is_logical_path
from sessync.errors import UsageError

LINES = ".jsonl"
META = ".meta.json"
_ENCODED = "%/"
_NAME_BYTES = 200
_MAX_CHARS = 400
# Names that a file system refuses, that the mirror skips, or that other files have.
_UNSAFE = re.compile(
    rf"^(%|tool-results/|{LOAD_CACHE.removesuffix(LINES)}$)|\.tmp(\.|$)|\.(lock|jsonl?)/"
    r"|[\\\x00-\x1f\ud800-\udfff]"
)


def path_of(subpath: str | None) -> str:
    """The file that holds a key's entries."""
    if subpath is None:
        return TRANSCRIPT
    if not 0 < len(subpath) <= _MAX_CHARS:
        raise UsageError(
            f"A subpath has 1 to {_MAX_CHARS} characters. Leave it out for the main transcript."
        )
    if not _is_plain(subpath):
        digits = subpath.encode(errors="surrogatepass").hex()
        subpath = _ENCODED + "/".join(textwrap.wrap(digits, _NAME_BYTES))
    return f"session/{subpath}{LINES}"


def subpath_of(path: str) -> str | None:
    """The subpath that a file of entries or metadata belongs to. ``None`` for any other file."""
    match = re.fullmatch(r"session/(.+?)(\.jsonl|\.meta\.json)", path)
    if match and match[1].startswith(_ENCODED):
        with contextlib.suppress(ValueError):
            digits = match[1].removeprefix(_ENCODED).replace("/", "")
            return bytes.fromhex(digits).decode(errors="surrogatepass")
    return match[1] if match and len(match[1]) <= _MAX_CHARS and _is_plain(match[1]) else None


def _is_plain(subpath: str) -> bool:
    return (
        not _UNSAFE.search(subpath)
        and is_logical_path(f"session/{subpath}")
        and all(len(name.encode()) <= _NAME_BYTES for name in subpath.split("/"))
    )
