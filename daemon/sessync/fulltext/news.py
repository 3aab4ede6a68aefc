"""Read the commits of one session that the index lacks."""

import threading

import msgspec
from msgspec.structs import replace

from sessync.errors import DamagedError
from sessync.fulltext.index import Chunk, Chunker, Title
from sessync.fulltext.passages import clean
from sessync.fulltext.reader import Reader
from sessync.fulltext.trail import Trail
from sessync.store.lookup import missing_data
from sessync.store.names import without_packed
from sessync.store.objects import SessionObjects
from sessync.store.tree import around_damage, settled_tree

_unpacking = threading.Lock()
"""Threads only hide the store's latency. Taking turns keeps one object at a time in memory."""


class News(msgspec.Struct, frozen=True):
    trail: Trail
    chunks: list[Chunk]
    titles: list[Title]
    problem: str
    starts_over: bool = False
    """What the index held of the session is no longer in the store."""


def read_on(objects: SessionObjects, trail: Trail) -> News:
    """Download only objects that end in a commit that the trail lacks, and add them to it."""
    chunker, reader, was_empty = Chunker(), Reader(trail), not trail.commits

    def read_new() -> None:
        new = [s for s in without_packed(objects.listing.segments) if not reader.has_read(s.tip)]
        for segment in objects.ahead(new):
            with _unpacking:
                for commit in filter(reader.can_read, objects.read(segment)):
                    for passage in reader.read(commit):
                        chunker.add(passage)

    try:
        objects.retry_if_listing_changed(lambda: around_damage(objects, read_new, whole=False))
    except DamagedError as error:
        return News(trail, chunker.finish(), _titles(trail), str(error))
    tips = {segment.tip for segment in objects.listing.segments}
    if not was_empty and any(trail.commits[leaf].id not in tips for leaf in trail.leaves()):
        return replace(read_on(objects, Trail()), starts_over=True)
    return News(trail, chunker.finish(), _titles(trail), _problem(objects.copy(), reader))


def _titles(trail: Trail) -> list[Title]:
    sides, titles = trail.resolve(), dict[str, Title]()
    for side in sides:
        header, version = side.tip.header, side.tip.id if len(sides) > 1 else None
        time_ms = header.summary.activity or header.time
        for text in filter(None, map(clean, (side.labelled.title, side.labelled.auto_title))):
            titles.setdefault(text, Title(text, header.origin.host, time_ms, version))
    return list(titles.values())


def _problem(objects: SessionObjects, reader: Reader) -> str:
    if not objects.all_items:
        return str(missing_data(objects.id))
    listing = objects.listing
    named = [*(s.tip for s in listing.segments), *(w.commit for w in listing.witnesses)]
    if all(map(reader.has_read, named)):
        return ""
    return next(iter(settled_tree(objects).problems), "")
