"""Text for people, in a terminal or on the page."""

import re
import time
from collections.abc import Sequence

_SEQUENCES = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
_CONTROLS = re.compile(
    rf"{_SEQUENCES}|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_AGES = ((86400 * 365, "y"), (86400, "d"), (3600, "h"), (60, "min"))


def plain(text: str, *, lines: bool = False) -> str:
    """Text from a transcript or the store, with nothing in it that a terminal would act on."""
    text = _CONTROLS.sub("", text)
    return text if lines else re.sub(r"[\t\n]", " ", text)


def age(epoch_seconds: float) -> str:
    seconds = time.time() - epoch_seconds
    return next(
        (f"{seconds // span:.0f} {unit} ago" for span, unit in _AGES if seconds >= span), "just now"
    )


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def first_few(names: Sequence[str], most: int, *, of: int | None = None) -> str:
    """As in ``a, b and 3 more``. ``of`` is how many there are, if ``names`` are not all."""
    more = (len(names) if of is None else of) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")


def first_lines(lines: Sequence[str], most: int) -> list[str]:
    """Likewise, with one to a line."""
    return [*lines[:most], *([f"and {len(lines) - most} more"] if lines[most:] else [])]


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def short_id(session_id: str) -> str:
    """The start of a uuid. An id that a program chose stays whole."""
    return session_id[:8] if len(session_id) == 36 else session_id
