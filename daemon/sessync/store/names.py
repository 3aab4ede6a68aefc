"""The names of a session's objects, and what can be learned from the names alone."""

import hashlib
import re
from collections.abc import Collection, Iterable
from urllib.parse import unquote

import msgspec

from sessync.store.commit import ROOT

FULL = 9
"""The level of an object that is large enough never to be packed again."""
SCOPE = r"[ft][0-9a-f]{12}|m"
_MAX_TOKEN = 96
_SHORTENED = re.compile(r"[A-Za-z0-9_%-]{63}\.[0-9a-f]{32}")
_NAME = re.compile(
    rf"({SCOPE})\.(\d{{1,6}})-(?:(\d{{10}})-(\d{{5}})-(\d)-(root|[0-9a-f]{{32}})-([0-9a-f]{{32}})"
    r"|(tip|deleted|settled)-(\d{10})-([0-9a-f]{32}))"
)


def token(session_id: str) -> str:
    """An id as one component of an object's name. A UUID stays as it is."""
    if _SHORTENED.fullmatch(session_id):
        return session_id
    raw = session_id.encode(errors="surrogatepass")
    text = re.sub(rb"[^A-Za-z0-9_-]", lambda byte: b"%%%02X" % byte[0][0], raw).decode()
    if len(text) <= _MAX_TOKEN:
        return text
    return f"{text[: _MAX_TOKEN - 33]}.{hashlib.sha256(raw).hexdigest()[:32]}"


def id_of(folder: str) -> str:
    """An id that has this token or folder. A very long one comes back shortened, as its token."""
    name = folder.rstrip("/").rpartition("/")[2]
    return name if "." in name else unquote(name)


def project_of(scope: str) -> str:
    """The hash of the folder or project key in a scope."""
    return scope[1:]


def is_from_files(scope: str) -> bool:
    """Whether a scope's root was mirrored from files, and not written by the SDK adapter."""
    return scope.startswith("f")


class Lineage(msgspec.Struct, frozen=True, order=True):
    """What a commit inherits from its root.

    ``scope`` is ``f`` for files or ``t`` for the SDK adapter, then a hash of the folder or project
    key that the session began under. ``epoch`` counts the deletions before it.
    """

    scope: str
    epoch: int = 0

    def __str__(self) -> str:
        return f"{self.scope}.{self.epoch}"


class Segment(msgspec.Struct, frozen=True, order=True):
    """An object that holds one commit, or a pack of them. A pack sorts after what it covers."""

    depth: int
    count: int
    level: int
    parent: str
    tip: str
    lineage: Lineage

    @property
    def first_depth(self) -> int:
        return self.depth - self.count + 1

    @property
    def name(self) -> str:
        place = f"{self.depth:010}-{self.count:05}-{self.level}"
        return f"{self.lineage}-{place}-{self.parent}-{self.tip}"


class Marker(msgspec.Struct, frozen=True, order=True):
    """Says that a commit was once a ``tip``, or that the session was ``deleted`` at it.

    One that says a fork was ``settled`` has a generation and its body's hash in those places.
    """

    kind: str
    lineage: Lineage
    depth: int
    commit: str

    @property
    def name(self) -> str:
        return f"{self.lineage}-{self.kind}-{self.depth:010}-{self.commit}"


Item = Segment | Marker


def parse_name(name: str) -> Item | None:
    match = _NAME.fullmatch(name)
    if not match:
        return None
    lineage = Lineage(match[1], int(match[2]))
    if match[8]:
        return Marker(match[8], lineage, int(match[9]), match[10])
    return Segment(int(match[3]), int(match[4]), int(match[5]), match[6], match[7], lineage)


def group_scopes(scopes: Iterable[str]) -> list[set[str]]:
    """Sort the scopes under one id into sessions, the one from files first.

    Everything from files is one session, and the adapter's commits join it if their project key
    is one of its folders. Any other project key is a tenant with a session of its own.
    """
    scopes = set(scopes)
    files = {scope for scope in scopes if f"f{project_of(scope)}" in scopes}
    return [group for group in (files, *({scope} for scope in sorted(scopes - files))) if group]


class Listing:
    """One session's objects."""

    def __init__(self, items: list[Item]) -> None:
        self.items = items
        markers = [item for item in self.items if isinstance(item, Marker)]
        segments = [item for item in self.items if isinstance(item, Segment)]
        self.deletions = [marker for marker in markers if marker.kind == "deleted"]
        self.open_epoch = max((marker.lineage.epoch + 1 for marker in self.deletions), default=0)
        """Epochs below this one take no more commits."""
        closed = {s.lineage for s in segments if s.parent == ROOT and not self.is_open(s.lineage)}
        untouched = {lineage for lineage in closed if self._reaches_marker(lineage, segments)}
        self.segments = [s for s in segments if self.is_open(s.lineage) or s.lineage in untouched]
        """Without what a deletion has left behind."""
        self.witnesses = [m for m in markers if m.kind == "tip" and self.is_open(m.lineage)]
        readable = {segment.lineage for segment in self.segments}
        self.settlements = [m for m in markers if m.kind == "settled" and m.lineage in readable]

    @property
    def left_behind(self) -> list[Item]:
        readable = {segment.lineage for segment in self.segments}
        closed = [item for item in self.items if not self.is_open(item.lineage)]
        return [i for i in closed if i.lineage not in readable and i not in self.deletions]

    def is_open(self, lineage: Lineage) -> bool:
        return lineage.epoch >= self.open_epoch

    def _reaches_marker(self, lineage: Lineage, segments: list[Segment]) -> bool:
        """A deletion removes the roots first. One that stopped before that has removed nothing.

        A lineage that began after the deleter had listed has no marker.
        """
        depth = max(segment.depth for segment in segments if segment.lineage == lineage)
        return all(marker.depth <= depth for marker in self.deletions if marker.lineage == lineage)


def without_packed(segments: Iterable[Segment]) -> list[Segment]:
    """Drop the objects that the names show to be inside a pack. The rest come parents first."""
    covered_from: dict[str, int] = {}
    kept = []
    for segment in sorted(segments, reverse=True):
        start = covered_from.get(segment.tip)
        if start is None or start > segment.first_depth:
            covered_from[segment.tip] = segment.first_depth
            kept.append(segment)
        elif start < segment.first_depth:
            covered_from[segment.parent] = min(start, covered_from.get(segment.parent, start))
    return sorted(kept, key=lambda segment: (segment.first_depth, segment))


def ends_of(segments: Collection[Segment]) -> set[str]:
    """The last commits of those objects that no other one goes on from."""
    return {segment.tip for segment in segments} - {segment.parent for segment in segments}


def is_one_chain(segments: list[Segment]) -> bool:
    parents = [ROOT, *(segment.tip for segment in segments)]
    return all(s.parent == parent for s, parent in zip(segments, parents, strict=False))
