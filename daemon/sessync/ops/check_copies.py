"""Compare this host's files with the stored version that its state says they are.

Version 0.1 could forget a rewrite, and so store a transcript that no host ever had.
"""

from sessync.claude.files import TRANSCRIPT, LocalSession
from sessync.claude.liveness import liveness
from sessync.remap.lines import is_remapped
from sessync.store.commit import ROOT
from sessync.store.objects import SessionObjects
from sessync.store.writer import can_extend
from sessync.sync.local.file_state import Change, signature_of
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState
from sessync.sync.push.compare import UNKNOWN, walk
from sessync.sync.push.observe import observe
from sessync.sync.push.plan import Mode
from sessync.sync.push.session import push_locked
from sessync.sync.push.survey import Survey


def differing_files(host: Host, objects: SessionObjects, local: LocalSession) -> list[str]:
    """The files of a closed session that aren't as at its own tip, remapped fields aside."""
    with host.db.locked(objects.id):
        return _differing(host, objects, host.db.get(local))


def store_true_files(host: Host, objects: SessionObjects, local: LocalSession) -> None:
    """Commit those files as a rewrite. The wrong version stays in the history."""
    with host.db.locked(objects.id):
        state = host.db.get(local)
        if state and (wrong := set(_differing(host, objects, state))):
            kept = {p: file for p, file in state.files.items() if p not in wrong - {TRANSCRIPT}}
            host.db.save(state.with_stored(files=kept))
            mode = Mode.REPAIR | Mode.REPLACE_TIP if TRANSCRIPT in wrong else Mode.FINAL
            push_locked(host, local, objects.id, mode)
    objects.refresh()


def _differing(host: Host, objects: SessionObjects, state: SessionState | None) -> list[str]:
    if not state or not state.header or state.needs_compare or liveness(host.claude.root, state.id):
        return []
    if not (files := host.claude.files(state.local, state.summary.slugs)):
        return []
    seen = observe(host, state, files, {}, quick=False)
    survey = Survey(host, state, seen.files)

    def compare() -> list[str]:
        if not can_extend(objects, state.base):  # The next push finds that out.
            return []
        segments = [step.segment for step in objects.chain(state.tip, state.depth)]
        visited = walk(objects, segments, (ROOT, {}), survey.locate)
        cursors = next(at for node, at in visited if node.id == state.tip)
        return [
            path
            for path, known in state.files.items()
            if seen.changes.get(path, Change.REWRITTEN) is not Change.REWRITTEN
            # Lines are compared whole, and a remapped document may span several.
            if not (
                known.source
                or (known.open_line and is_remapped(path))
                or path.endswith(".meta.json")
            )
            if (cursor := cursors.get(path, UNKNOWN)).offset > known.size
            or not survey.holds_all(path, cursor, known.size)
        ]

    differing = objects.retry_if_listing_changed(compare)
    files_now = host.claude.files(state.local, state.summary.slugs)
    return differing if signature_of(files_now) == signature_of(files) else []
