"""Merge runs of small objects into packs, so that a restore takes few requests.

Levels rise as packs merge, and a pack of a few MiB is left alone for good. A byte is therefore
written about three times: in its commit, in a small pack and in a full one.
"""

import enum
import itertools
from collections.abc import Iterator, Sequence

from sessync.backends.base import MissingObjectError
from sessync.store import commit as codec
from sessync.store.commit import Commit
from sessync.store.names import FULL, Listing, Segment
from sessync.store.objects import SessionObjects, Step

LOOSE_COMMITS = 32
"""A growing session is packed after this many commits."""
PATIENCE_COMMITS = 12
"""And this many more for each that is being packed. Sessions that began together come due
together, and all their packs at once would hold up commits for seconds."""
_RUN_WHILE_GROWING = 16
_OBJECTS_WHEN_QUIET = 12
_FULL_BYTES = 4 << 20
_MAX_COMMITS = 4096


class Effort(enum.Enum):
    GROWING = enum.auto()
    QUIET = enum.auto()
    ALL = enum.auto()


def plan(steps: Sequence[Step], effort: Effort) -> list[list[Segment]]:
    """The runs to merge next: those of the lowest levels that are enough."""
    small = sum(step.segment.level != FULL for step in steps)
    if effort is Effort.QUIET and small <= _OBJECTS_WHEN_QUIET:
        return []
    for level in range(FULL - 1) if effort is not Effort.ALL else ():
        runs = _runs(steps, level)
        if effort is Effort.GROWING:
            if runs := [r for r in runs if sum(s.level == level for s in r) >= _RUN_WHILE_GROWING]:
                return runs
        elif small - sum(len(run) - 1 for run in runs) <= _OBJECTS_WHEN_QUIET:
            return runs
    return [] if effort is Effort.GROWING else _runs(steps, FULL - 1)


def pack_branch(objects: SessionObjects, tip: str, depth: int, effort: Effort) -> int:
    """Pack the chain that leads to a commit, and return the number of packs written."""
    written = 0
    try:
        while runs := plan(objects.chain(tip, depth), effort):
            before = written
            for run in runs:
                if not objects.listing.is_open(run[0].lineage):
                    return written
                for segments, commits in _batches(objects, run):
                    if len(segments) > 1:
                        _replace(objects, segments, commits)
                        written += 1
            if written == before:
                break
    except MissingObjectError:
        objects.refresh()  # Another packer, or a deletion, got there first.
    return written


def _runs(steps: Sequence[Step], top_level: int) -> list[list[Segment]]:
    groups = itertools.groupby(
        steps, lambda step: step.segment.level <= top_level and step.last == step.segment.tip
    )
    runs = ([step.segment for step in group] for fits, group in groups if fits)
    return [run for run in runs if len(run) > 1]


def _batches(
    objects: SessionObjects, run: list[Segment]
) -> Iterator[tuple[list[Segment], list[Commit]]]:
    own = {s: objects.store.recently_written.get(objects.prefix + s.name) for s in run}
    downloads = objects.ahead([segment for segment in run if not own[segment]])
    segments: list[Segment] = []
    commits: list[Commit] = []
    for segment in run:
        more = own[segment] or objects.read(next(downloads))
        if segments and (_is_full(commits) or _size(commits + more) > codec.MAX_FRAME_BYTES):
            yield segments, commits
            segments, commits = [], []
        segments.append(segment)
        commits += more
    yield segments, commits


def _replace(objects: SessionObjects, segments: list[Segment], commits: list[Commit]) -> None:
    level = FULL if _is_full(commits) else min(FULL - 1, max(s.level for s in segments) + 1)
    pack = objects.write_segment(segments[0].lineage, commits, level)
    objects.read(pack)
    objects.refresh()
    if not objects.listing.is_open(pack.lineage):
        if _outlives_a_deletion(objects.listing, pack, commits):
            objects.store.delete_if_allowed([objects.prefix + pack.name])
        raise MissingObjectError(pack.name)
    # Only smaller objects go, so two packers can never remove each other's equal packs.
    depths = {commit.id: commit.header.depth for commit in commits}
    inside = [
        objects.prefix + segment.name
        for segment in objects.listing.segments
        if segment.tip in depths and segment.first_depth >= pack.first_depth
        if segment.count < pack.count
    ]
    passed = [
        objects.prefix + witness.name
        for witness in objects.listing.witnesses
        if witness.commit in depths
        and witness.depth < max(w.depth for w in objects.listing.witnesses)
        if witness.commit != pack.tip
    ]
    objects.store.delete_if_allowed(inside + passed)
    for name in inside:
        objects.store.recently_written.drop(name)


def _outlives_a_deletion(listing: Listing, pack: Segment, commits: list[Commit]) -> bool:
    """Whether a pack in a closed epoch has landed after its deleter was done.

    A deletion that is still under way takes the pack too. One that was called off still has its
    marker's commit, and another packer may rely on the pack.
    """
    left = [segment for segment in listing.segments if segment.lineage == pack.lineage]
    marked = {m.commit for m in listing.deletions if m.lineage == pack.lineage and m.depth}
    has_gone_on = pack.tip not in marked and any(commit.id in marked for commit in commits)
    return not left or (left == [pack] and bool(marked) and not has_gone_on)


def _size(commits: list[Commit]) -> int:
    return sum(len(commit.encoded) for commit in commits)


def _is_full(commits: list[Commit]) -> bool:
    return len(commits) >= _MAX_COMMITS or _size(commits) >= _FULL_BYTES
