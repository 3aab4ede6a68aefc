"""Keep a branched session's headers between runs.

Choosing among branches needs every header, and headers travel inside the objects. Without this,
one old bookkeeping branch would make each fast-forward download the whole session.
"""

import contextlib
from collections.abc import Iterator

import msgspec
import zstandard

from sessync.store.commit import Header
from sessync.store.names import is_one_chain, without_packed
from sessync.store.objects import SessionObjects
from sessync.sync.local.facts import HEADERS
from sessync.sync.local.host import Host

_Headers = dict[str, list[tuple[str, Header]]]


@contextlib.contextmanager
def remembered_headers(host: Host, objects: SessionObjects) -> Iterator[None]:
    cache, kept = objects.store.headers, load_headers(host, objects)
    yield
    segments = without_packed(objects.listing.segments)
    names = [] if is_one_chain(segments) else [objects.prefix + s.name for s in segments]
    now = {name: headers for name in names if (headers := cache.get(name) or [])}
    if now.keys() != kept.keys():
        packed = zstandard.compress(msgspec.msgpack.encode(now)) if now else None
        host.db.set_fact(HEADERS.of(objects.id), packed)


def load_headers(host: Host, objects: SessionObjects) -> _Headers:
    """Put the session's kept headers in the store's cache, and return them."""
    kept: _Headers = {}
    with contextlib.suppress(zstandard.ZstdError, ValueError):
        if packed := host.db.get_fact(HEADERS.of(objects.id)):
            kept = msgspec.msgpack.decode(zstandard.decompress(packed), type=_Headers)
    for name, headers in kept.items():
        objects.store.headers.put(name, headers, len(headers))
    return kept
