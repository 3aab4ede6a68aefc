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


def first_few(names: Sequence[str], most: int) -> str:
    """As in ``a, b and 3 more``."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
