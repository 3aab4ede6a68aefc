"""Which commits the destination holds, however it has packed them."""

import contextlib
from collections.abc import Callable

from msgspec.structs import replace

from sessync.errors import DamagedError
from sessync.store.commit import Commit, Header
from sessync.store.names import Lineage, Segment
from sessync.store.objects import Node, SessionObjects


class Present:
    """Names answer nearly every question. Only a commit inside a pack takes a download."""

    def __init__(self, dest: SessionObjects, is_sound: Callable[[Segment], bool]) -> None:
        self._dest = dest
        views = dest.sessions() if dest.scope is None else [dest]
        self.segments = [s for view in views for s in view.listing.segments if is_sound(s)]
        self._holders = {segment.tip: segment for segment in sorted(self.segments)}
        self._packs = [segment for segment in self.segments if segment.count > 1]
        self._parents = {segment.parent for segment in self.segments}

    def add(self, segment: Segment, commits: list[Commit]) -> None:
        self._holders |= dict.fromkeys([segment.tip, *(commit.id for commit in commits)], segment)

    def holds(self, commit_id: str, depth: int, count: int = 1) -> bool:
        """Whether it has this many commits in a row, up to the one named."""
        before = depth - count
        while depth > before:
            if not (segment := self._holder(commit_id, depth)):
                return False
            commit_id, depth = segment.parent, segment.first_depth - 1
        return True

    def twin(self, commit: Commit, parent: str, lineage: Lineage) -> Node | None:
        """A commit's copy from an earlier run, which knew fewer or more of the names."""
        depth, wanted = commit.header.depth, _unkeyed(commit.header)
        for segment in self.segments if parent in self._parents else self._packs:
            if segment.lineage.epoch != lineage.epoch or not _may_follow(segment, parent, depth):
                continue
            node = self._node(segment, depth)
            if node and node.header.parent == parent and _unkeyed(node.header) == wanted:
                other = self._dest.copy().read(segment)[depth - segment.first_depth]
                if other.payload == commit.payload:
                    return node
        return None

    def _holder(self, commit_id: str, depth: int) -> Segment | None:
        if commit_id in self._holders:
            return self._holders[commit_id]
        for pack in self._packs:
            if pack.first_depth <= depth < pack.depth:
                node = self._node(pack, depth)
                if node and node.id == commit_id:
                    return pack
        return None

    def _node(self, segment: Segment, depth: int) -> Node | None:
        with contextlib.suppress(DamagedError):  # Then it holds nothing.
            return self._dest.copy().nodes(segment)[depth - segment.first_depth]
        return None


def _may_follow(segment: Segment, parent: str, depth: int) -> bool:
    if segment.first_depth == depth:
        return segment.parent == parent
    return segment.first_depth < depth <= segment.depth


def _unkeyed(header: Header) -> Header:
    return replace(header, session="", parent="", replaces=(), memory="")
