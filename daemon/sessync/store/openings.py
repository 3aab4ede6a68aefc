"""A good title for a card whose writer knew no ``opening``, from the start of its transcript."""

import itertools
import tempfile
from pathlib import Path

from msgspec.structs import replace

from sessync.claude.files import TRANSCRIPT
from sessync.claude.summary import with_opening
from sessync.store.catalog import Card
from sessync.store.names import FULL
from sessync.store.objects import SessionObjects
from sessync.store.replay import Renderer
from sessync.store.store import Store

_FULL_OBJECTS_READ = 4


def titled(store: Store, card: Card) -> Card:
    """All of a small session is read, so that a later edit of its first prompt counts."""
    objects = SessionObjects(store, card.id, card.scope)
    with tempfile.TemporaryDirectory(prefix="sessync-") as folder:

        def read_start() -> Path | None:
            steps = objects.chain(card.tip, card.depth)
            full = itertools.accumulate(step.segment.level == FULL for step in steps)
            start = [step for step, n in zip(steps, full, strict=True) if n <= _FULL_OBJECTS_READ]
            renderer = Renderer(lambda _: Path(folder, TRANSCRIPT), wanted=TRANSCRIPT.__eq__)
            renderer.replay(objects.commits(start))
            return renderer.files[TRANSCRIPT].path if renderer.files else None

        transcript = objects.retry_if_listing_changed(read_start)
        return replace(card, summary=with_opening(card.summary, transcript))
