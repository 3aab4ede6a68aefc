"""Which stored sessions are those of a directory on this host, and which are in doubt."""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from sessync import log
from sessync.remap.origin import Origin, describe
from sessync.remap.placement import real
from sessync.remap.project import Verdict, belongs, compare, doubt, was_misplaced
from sessync.store import lookup
from sessync.sync.local.facts import Fact
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState

_CROWD = 64
"""So many cards of other projects, and a short answer is sought on the project's shelves alone."""


class _Doubt(msgspec.Struct, frozen=True):
    source: Origin
    cwd: str
    time: float


_DOUBT = Fact("doubt", _Doubt)


class Project:
    """A directory here, for one lookup. ``rules`` come before those of the config."""

    def __init__(self, host: Host, cwd: str, rules: Iterable[tuple[str, str]] = ()) -> None:
        self._host, self._locator = host, host.locator(rules=rules)
        self.here = describe(host.settings, real(cwd))
        self.doubts: dict[str, str] = {}
        """What to tell a person, by the pair of checkouts."""
        self._verdicts: dict[Origin, Verdict] = {}
        self._turned_down = 0

    def candidates(self, *, are_all_needed: bool) -> Iterator[lookup.Found]:
        """The sessions to ask ``has`` about, by last activity."""
        return lookup.in_project(
            self._host.store,
            self.here,
            [(source, real(target)) for source, target in self._locator.rules],
            lambda: not are_all_needed and self._turned_down >= _CROWD,
        )

    def has(self, source: Origin) -> bool:
        """Whether a session from there is this directory's. A doubt is kept for ``status``."""
        source = replace(source, local_id="", dirs=(), branch="", head="")
        if source not in self._verdicts:
            self._verdicts[source] = self.judge(source)
            if self._verdicts[source] is Verdict.IN_DOUBT:
                self._note_doubt(source)
        self._turned_down += self._verdicts[source] is not Verdict.SAME
        return self._verdicts[source] is Verdict.SAME

    def judge(self, source: Origin) -> Verdict:
        """The project rule, after the user's own, which may also put a session elsewhere."""
        settings, here = self._host.settings, self.here
        target = self._locator.mapped(source)
        if target == here.cwd:
            return Verdict.SAME
        if target and source.host != here.host and (there := describe(settings, target)).root:
            return Verdict.SAME if belongs(there, here) is Verdict.SAME else Verdict.DIFFERENT
        return belongs(source, here)

    def copies(self) -> Iterator[SessionState]:
        """This host's stored copies in the directory, but for another project's that had it."""
        for copy in self._host.db.at(self.here.cwd):
            if not copy.header or copy.is_sibling or was_misplaced(copy.header.origin, copy.origin):
                continue
            if compare(copy.origin, self.here) is Verdict.SAME:
                yield copy

    def _note_doubt(self, source: Origin) -> None:
        if not self.doubts:
            log.warning("left out sessions that may be this project's; `sessync status` says more")
        pair = f"{source.top or source.cwd} {self.here.top or self.here.cwd}"
        self.doubts[pair] = doubt(source, self.here)
        self._host.db.set_fact(_DOUBT.of(pair), _Doubt(source, self.here.cwd, self._host.clock()))


def open_doubts(host: Host) -> list[str]:
    """The recent doubts that neither a rule nor a change of remotes has settled since."""
    found = []
    for pair, kept in host.db.facts(_DOUBT).items():
        project = Project(host, kept.cwd)
        is_recent = host.clock() - kept.time < host.settings.follow_days * 86400
        if is_recent and project.judge(kept.source) is Verdict.IN_DOUBT:
            found.append(f"Some sessions are left out. {doubt(kept.source, project.here)}")
        else:
            host.db.clear_fact(_DOUBT.of(pair))
    return found


def misplaced_copies(host: Host) -> list[SessionState]:
    """The sessions that version 0.1 brought into a checkout of another project."""
    copies = (copy for cwd in host.db.project_dirs() for copy in host.db.at(cwd))
    return [
        copy
        for copy in copies
        if copy.header and was_misplaced(copy.header.origin, copy.origin)
        if host.claude.has(copy.local)
    ]
