"""The name that Claude Code gives a project's folder under ``projects/``."""

import functools
import re
import string
import struct

from sessync.system.spelling import composed

_MAX_LENGTH = 200
_MAX_PATH = 4096
_BASE36 = string.digits + string.ascii_lowercase


def folder_name(cwd: str) -> str:
    """Encode a real path as the CLI does. It counts UTF-16 units, so an emoji gives two dashes."""
    return _encoded(composed(cwd))


@functools.lru_cache(256)
def _encoded(cwd: str) -> str:
    name = re.sub("[^A-Za-z0-9]", lambda char: "--" if ord(char[0]) > 0xFFFF else "-", cwd)
    if len(name) <= _MAX_LENGTH:
        return name
    return f"{name[:_MAX_LENGTH]}-{_base36(abs(_java_hash(cwd)))}"


def can_be_cwd(text: str) -> bool:
    """Whether any system could have a directory of this name."""
    return 0 < len(text) <= _MAX_PATH and "\0" not in text


def _java_hash(text: str) -> int:
    value = 0
    for (unit,) in struct.iter_unpack("<H", text.encode("utf-16-le", "surrogatepass")):
        value = (value * 31 + unit) & 0xFFFFFFFF
    return value - (1 << 32) if value >> 31 else value


def _base36(number: int) -> str:
    high, low = divmod(number, 36)
    return (_base36(high) if high else "") + _BASE36[low]
