"""What an older writer left out of a card, from the start of its transcript."""

import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from sessync.claude.files import TRANSCRIPT
from sessync.claude.summary import with_opening
from sessync.store.catalog import Card
from sessync.store.names import FULL
from sessync.store.objects import SessionObjects
from sessync.store.replay import Renderer
from sessync.store.store import Store

T = TypeVar("T")

_FULL_OBJECTS_READ = 4


def titled(store: Store, card: Card) -> Card:
    """The card with a good title, for one whose writer knew no ``opening``."""
    summary = read_start(store, card, lambda path: with_opening(card.summary, path))
    return replace(card, summary=summary or card.summary)


def read_start(store: Store, card: Card, read: Callable[[Path], T]) -> T | None:
    """What ``read`` makes of the start of a session's transcript, if it has one.

    All of a small session is read, so that a later edit of its first prompt counts.
    """
    objects = SessionObjects(store, card.id, card.scope)
    with tempfile.TemporaryDirectory(prefix="sessync-") as folder:

        def download() -> Path | None:
            steps = objects.chain(card.tip, card.depth)
            full = itertools.accumulate(step.segment.level == FULL for step in steps)
            start = [step for step, n in zip(steps, full, strict=True) if n <= _FULL_OBJECTS_READ]
            renderer = Renderer(lambda _: Path(folder, TRANSCRIPT), wanted=TRANSCRIPT.__eq__)
            renderer.replay(objects.commits(start))
            return renderer.files[TRANSCRIPT].path if renderer.files else None

        transcript = objects.retry_if_listing_changed(download)
        return read(transcript) if transcript else None
