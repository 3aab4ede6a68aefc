"""The real host behind an SSH alias, read from SSH's config files.

``ssh -G`` is no way to find it: that runs the commands of ``Match exec``, and may ask DNS.
"""

import contextlib
import fnmatch
import glob
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

SYSTEM_CONFIG = Path("/etc/ssh/ssh_config")
_SETTING = re.compile(r"\s*(host|match|hostname|include)(?:\s*=\s*|\s+)(.+)", re.IGNORECASE)
_MAX_FILES = 256


def host_name(alias: str, home: Path) -> tuple[str, list[Path]]:
    """The first ``HostName`` that applies, or else the alias, and the files that decided it."""
    files: list[Path] = []
    for config in (home / ".ssh/config", SYSTEM_CONFIG):
        for name in _host_names(config, alias.lower(), home, config.parent, files):
            return name.replace("%h", alias), files
    return alias, files


def _host_names(file: Path, alias: str, home: Path, base: Path, files: list[Path]) -> Iterator[str]:
    if len(files) >= _MAX_FILES:  # A file may include itself.
        return
    files.append(file)
    applies = True
    for keyword, words in _settings(file):
        if keyword == "host":
            applies = _matches(alias, words)
        elif keyword == "match":
            applies = _meets(alias, words)
        elif applies and keyword == "hostname":
            yield words[0]
        elif applies:
            for word in words:
                pattern = home / word[2:] if word.startswith("~/") else base / word
                files.append(pattern.parent)
                for included in sorted(glob.glob(str(pattern))):
                    yield from _host_names(Path(included), alias, home, base, files)


def _settings(file: Path) -> Iterator[tuple[str, list[str]]]:
    try:
        text = file.read_text("utf-8-sig", "replace") if file.is_file() else ""
    except OSError:
        return
    for match in filter(None, map(_SETTING.match, text.splitlines())):
        with contextlib.suppress(ValueError):  # An open quote, which SSH refuses too.
            if words := shlex.split(match[2], comments=True):
                yield match[1].lower(), words


def _matches(alias: str, patterns: list[str]) -> bool:
    hits = [p for p in patterns if fnmatch.fnmatchcase(alias, p.removeprefix("!").lower())]
    return bool(hits) and not any(pattern.startswith("!") for pattern in hits)


def _meets(alias: str, criteria: list[str]) -> bool:
    """Whether a ``Match`` holds by the host's name alone. One that asks for more never does."""
    match [word.lower() for word in criteria]:
        case [] | ["all"]:
            return True
        case ["host" | "originalhost", patterns, *rest]:
            return _matches(alias, patterns.split(",")) and _meets(alias, rest)
    return False
