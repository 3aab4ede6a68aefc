"""The record of which side of a fork has the session's id. Version 0.1 ignores its name.

It names conversations by their marks, so it outlasts packing, and changes no commit.
"""

from collections.abc import Sequence

from sessync import log
from sessync.claude.summary import split_marks
from sessync.errors import DamagedError
from sessync.store import branches
from sessync.store.branches import Branch
from sessync.store.names import Lineage, Marker
from sessync.store.objects import SessionObjects


def rank(marker: Marker) -> tuple[int, str]:
    """The generation, and then the hash, which decides between two that raced."""
    return marker.depth, marker.commit


def current(objects: SessionObjects) -> Marker | None:
    """The settlement that counts, if the session has any."""
    return max(objects.listing.settlements, key=rank, default=None)


def record(objects: SessionObjects, chosen: Branch, sides: Sequence[Branch]) -> None:
    """Give ``chosen`` the id, until one of the other sides has another prompt."""
    others = (side.summary.prompt_mark for side in sides if side is not chosen)
    last = current(objects)
    body = chosen.summary.mark + b"".join(sorted(mark or branches.NO_PROMPT for mark in others))
    put(objects, chosen.tip.lineage, last.depth + 1 if last else 1, body)


def put(objects: SessionObjects, lineage: Lineage, generation: int, body: bytes) -> None:
    objects.store.put(objects.prefix + marker_for(objects, lineage, generation, body).name, body)
    objects.refresh()


def marker_for(objects: SessionObjects, lineage: Lineage, generation: int, body: bytes) -> Marker:
    return Marker("settled", lineage, generation, objects.store.digest("settlement", body))


def read(objects: SessionObjects, marker: Marker) -> bytes:
    """The chosen side's mark, and then each other side's last prompt's."""
    body = objects.store.backend.get(objects.prefix + marker.name)
    if not body or objects.store.digest("settlement", body) != marker.commit:
        raise objects.damage("the record of which side has its id is damaged")
    return body


def applied(objects: SessionObjects, sides: list[Branch]) -> list[Branch]:
    """The conversations as the settlement leaves them. One that is damaged settles nothing."""
    if len(sides) < 2 or not (marker := current(objects)):
        return sides
    try:
        chosen, *prompts = split_marks(read(objects, marker))
    except DamagedError:
        log.warning("a fork's settlement is damaged; run `sessync settle` again", id=objects.id)
        return sides
    return branches.settled(sides, chosen, prompts)
