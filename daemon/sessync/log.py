"""Log events to stderr through structlog.

Pass ids, counts and error messages only: never transcript content, titles, project paths, git
remotes, ref names or secrets. structlog takes over 100 ms to import, so it loads with the first
event that is shown. Until ``configure`` is called, as in a program that imports sessync, events go
to the standard ``sessync`` logger, which is silent by default.
"""

import functools
import logging
import re
import sys
from collections.abc import Callable
from typing import Any

_PATH = re.compile(r"'/.*'|(?<=memory:)(?:/.*|[^\s,]+)|(?<=projects/)[^\s,]+")
"""How an error's message names a local file or a project's folder."""

_level: int | None = None
_as_json = False
_diverted_to: Callable[[int, str, dict[str, object]], None] | None = None
_library_logger = logging.getLogger("sessync")
_library_logger.addHandler(logging.NullHandler())


def configure(level: str = "info", *, as_json: bool = False) -> None:
    global _level, _as_json
    _level, _as_json = logging.getLevelNamesMapping()[level.upper()], as_json
    _processors.cache_clear()


def divert(handler: Callable[[int, str, dict[str, object]], None]) -> None:
    """From now on give the events that would be shown to ``handler``, in place of ``emit``."""
    global _diverted_to
    _diverted_to = handler


def is_configured() -> bool:
    """Whether events go to stderr, as in sessync's own commands."""
    return _level is not None


def debug(event: str, **facts: object) -> None:
    _handle(logging.DEBUG, event, facts)


def info(event: str, **facts: object) -> None:
    _handle(logging.INFO, event, facts)


def warning(event: str, **facts: object) -> None:
    _handle(logging.WARNING, event, facts)


def error(event: str, **facts: object) -> None:
    _handle(logging.ERROR, event, facts)


def _handle(level: int, event: str, facts: dict[str, object]) -> None:
    if level >= (_level or 0):
        (_diverted_to or emit)(level, event, facts)


def emit(level: int, event: str, facts: dict[str, object]) -> None:
    facts = {
        k: _PATH.sub("…", v) if k in ("id", "error") and isinstance(v, str) else v
        for k, v in facts.items()
    }
    if _level is None:
        _library_logger.log(level, "%s %s", event, facts)
        return
    import structlog

    logger = structlog.wrap_logger(structlog.WriteLogger(sys.stderr), processors=_processors())
    logger.log(level, event, **facts)


@functools.cache
def _processors() -> list[Any]:
    import structlog

    renderer = (
        structlog.processors.JSONRenderer()
        if _as_json
        else structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), repr_native_str=True)
    )
    return [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer]
