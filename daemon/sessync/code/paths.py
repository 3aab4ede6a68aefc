"""Paths inside a checkout. They are bytes, as git gives them, since they need not be text."""

import re
from collections.abc import Collection, Iterable, Iterator

from sessync.text import first_few, plain

# HFS+ ignores these characters. NTFS ignores trailing dots and spaces, and a stream's name.
_INVISIBLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_GIT_FOLDER = re.compile(r"(^|[/\\])(\.git|git~1)[. ]*($|[/\\:])", re.IGNORECASE)
_NAMES_IN_A_MESSAGE = 3
TEMP_NAME = b".sessync-unfinished-write"
"""A file has this name until it is whole, so no file that travels may have it."""


def is_safe(path: bytes) -> bool:
    """Whether a path stays inside the checkout and outside any ``.git``, on every file system."""
    if any(part in (b"", b".", b"..", TEMP_NAME) for part in path.split(b"/")):
        return False
    return not _GIT_FOLDER.search(_INVISIBLE.sub("", path.decode(errors="replace")))


def parent(path: bytes) -> bytes:
    """The folder that holds a path. The top is the empty path."""
    return path.rpartition(b"/")[0]


def parents(path: bytes) -> Iterator[bytes]:
    """The folders above a path, nearest first, without the top."""
    while path := parent(path):
        yield path


def is_within(path: bytes, places: Collection[bytes]) -> bool:
    """Whether a path is one of these places, or inside one."""
    return path in places or any(folder in places for folder in parents(path))


def split(output: bytes) -> list[bytes]:
    """The fields that git printed with ``-z``."""
    return output.split(b"\0")[:-1]


def joined(fields: Iterable[bytes]) -> bytes:
    """Fields for git to read with ``-z``."""
    return b"".join(field + b"\0" for field in fields)


def quoted(path: bytes) -> bytes:
    """A path in the C style that git reads where lines separate paths."""
    return b'"%s"' % re.sub(rb'[\x00-\x1f"\\]', lambda match: b"\\%03o" % match[0][0], path)


def shown(path: bytes) -> str:
    return plain(path.decode(errors="backslashreplace"))


def listed(paths: Collection[bytes]) -> str:
    """A few names for a message, as in ``a, b, c and 4 more``."""
    return first_few([shown(path) for path in sorted(paths)], _NAMES_IN_A_MESSAGE)
