"""A project's memory as the store holds it: commits of whole files, merged when they are read."""

from collections.abc import Iterable, Iterator

from sessync.errors import DamagedError
from sessync.store.commit import ROOT, Commit
from sessync.store.names import Lineage, Segment, without_packed
from sessync.store.objects import MEMORY_SCOPE, Node, SessionObjects
from sessync.sync.memory.merge import Files, merge_trees

Tips = tuple[str, ...]


class MemoryTree:
    """A commit's records are relative to its parent. It ``replaces`` the other tips it merged."""

    def __init__(self, objects: SessionObjects) -> None:
        found: dict[str, Commit] = {}
        self.unreadable: dict[Segment, DamagedError] = {}
        left = set(objects.listing.segments)
        while segments := [s for s in without_packed(left) if s.tip not in found]:
            for segment in objects.ahead(segments):
                try:
                    found |= {commit.id: commit for commit in objects.read(segment)}
                except DamagedError as error:
                    self.unreadable[segment] = error
                    left.remove(segment)
        self.commits: dict[str, Commit] = {}
        for commit in sorted(found.values(), key=lambda commit: commit.header.depth):
            if commit.header.parent == ROOT or commit.header.parent in self.commits:
                self.commits[commit.id] = commit
        replaced = {old for commit in self.commits.values() for old in commit.header.replaces}
        lost = found.keys() - self.commits.keys()
        self.lost_tips = lost - {found[id].header.parent for id in lost} - replaced
        """Cut off from the root, and not yet uploaded again."""
        self.tips = self._newest(self.commits)
        self.conflicts: set[str] = set()

    def require_sound(self, objects: SessionObjects) -> None:
        """Fail if a merge would lack something. A push can go on without it."""
        for segment, error in self.unreadable.items():
            if segment.tip not in self.commits:
                raise error
        if self.lost_tips:
            raise objects.damage(
                "commits are missing. Run `sessync check --repair` where it was written"
            )

    def node(self, commit_id: str) -> Node:
        return Node(commit_id, self.commits[commit_id].header, Lineage(MEMORY_SCOPE))

    def files_at(self, commit_id: str) -> dict[str, bytes]:
        files: dict[str, bytes | None] = {}
        while commit_id != ROOT:
            commit = self.commits[commit_id]
            for record, data in commit.changes():
                files.setdefault(record.path, None if record.remove else data)
            commit_id = commit.header.parent
        return {path: data for path, data in files.items() if data is not None}

    def merged(self, tips: Tips) -> Files:
        """Fold the tips in order of id. Several common ancestors are first merged themselves."""
        files: Files = self.files_at(tips[0]) if tips else {}
        for count, tip in enumerate(tips[1:], 1):
            shared = self._ancestors(tips[:count]) & self._ancestors([tip])
            base = self.merged(self._newest(shared))
            files, conflicts = merge_trees(base, files, self.files_at(tip))
            self.conflicts |= conflicts
        return files

    def versions(self) -> Iterator[tuple[str, bytes]]:
        """Each file that any commit wrote."""
        changes = (change for commit in self.commits.values() for change in commit.changes())
        return ((record.path, data) for record, data in changes if not record.remove)

    def _parents(self, commit_id: str) -> set[str]:
        header = self.commits[commit_id].header
        return {header.parent, *header.replaces} & self.commits.keys()

    def _ancestors(self, tips: Iterable[str]) -> set[str]:
        found, queue = set(tips), list(tips)
        while queue:
            new = self._parents(queue.pop()) - found
            found |= new
            queue += new
        return found

    def _newest(self, commits: Iterable[str]) -> Tips:
        commits = set(commits)
        return tuple(sorted(commits - {p for commit in commits for p in self._parents(commit)}))


def settled_memory(objects: SessionObjects) -> MemoryTree:
    """A tree whose lost tips are damage, and not another host's work in progress."""
    return objects.retry_if_listing_changed(
        lambda: MemoryTree(objects), has_gap=lambda tree: tree.lost_tips
    )
