"""Tell a transcript that was rewritten from an older copy that was put back."""

from sessync.claude.entries import read_entries
from sessync.claude.files import TRANSCRIPT
from sessync.claude.summary import Summarizer, Summary, split_marks
from sessync.store.objects import Node
from sessync.store.tree import Tree
from sessync.sync.local.session_state import SessionState
from sessync.sync.push.compare import Cursor
from sessync.sync.push.survey import Survey
from sessync.system.files import open_own

_OUTLAST_A_REWRITE = ("title", "title_at", "tag", "tag_at", "prompt_mark", "prompt_at")


def replaced_tip(tree: Tree, survey: Survey, state: SessionState, rewritten: bool) -> Node | None:
    """The tip that the local transcript is a new version of, rather than a branch beside.

    ``rewritten`` says that the transcript no longer starts with what this host's own tip holds.
    """
    at, is_stored = survey.transcript_at, TRANSCRIPT in survey.stored
    shared = survey.cursors.get(TRANSCRIPT, Cursor()).offset
    own = tree.nodes.get(state.tip) if rewritten and not state.stored.ends_mid_commit else None
    candidates = [
        node
        for node in ([own] if own else [branch.tip for branch in tree.conversations])
        if node.id in at and not at[node.id].is_prefix and at[node.id].offset >= shared
    ]
    if not candidates or (is_stored and not own):
        return None
    summary, marks = survey.summarize(Summarizer()).take()
    for node in candidates:
        cursor, stored = at[node.id], node.header.summary
        if not summary.messages and stored.messages:
            continue
        if own and _lacks_only_last_line(state, stored, cursor, is_stored):
            return node
        is_news = not is_stored and (own or stored.mark not in split_marks(marks))
        if is_news and stored.messages and _descends_from(survey, stored, cursor, bool(own)):
            return node
    return None


def summary_of_kept(survey: Survey, tip: Node, size: int) -> Summary:
    """The summary of the part that a rewrite keeps. A title written again keeps its time."""
    with open_own(survey.path(TRANSCRIPT)) as file:
        starts = (e for e in read_entries(file) if e.subtype == "compact_boundary" or e.is_message)
        first = next(starts, None)
    # A compaction takes the first prompt out of the file, and an edit may take a secret out of it.
    is_compacted = first and (not first.is_message or first.is_compact_summary)
    names = (*_OUTLAST_A_REWRITE, "first_prompt") if is_compacted else _OUTLAST_A_REWRITE
    seed = Summary(**{name: getattr(tip.header.summary, name) for name in names})
    return survey.summarize(Summarizer(seed), 0, size).take()[0]


def _lacks_only_last_line(
    state: SessionState, stored: Summary, cursor: Cursor, ends_there: bool
) -> bool:
    """If a prompt is gone and other lines follow, an older copy was more likely continued."""
    missing = cursor.lines - cursor.matched + bool(state.files[TRANSCRIPT].open_line)
    ended_in_prompt = stored.messages and stored.prompt_mark == stored.mark
    return missing <= 1 and cursor.matched > 0 and (ends_there or not ended_in_prompt)


def _descends_from(survey: Survey, stored: Summary, cursor: Cursor, is_own: bool) -> bool:
    """An edit or a compaction keeps the last message, or names it. An older copy does not."""
    with open_own(survey.path(TRANSCRIPT)) as file:
        return any(
            stored.leaf in (entry.uuid, entry.logical_parent_uuid)
            or (is_own and entry.subtype == "compact_boundary" and file.tell() > cursor.line_start)
            for entry in read_entries(file)
        )
