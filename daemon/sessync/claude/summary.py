"""What a transcript amounts to, kept up to date as lines arrive."""

import hashlib
import io
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sessync.claude.entries import (
    MAX_LINE_BYTES,
    Entry,
    LineBuffer,
    Starter,
    is_added,
    names_a_team,
    parse,
    without_added,
)
from sessync.claude.folders import can_be_cwd, folder_name
from sessync.claude.opening import Rank, opening_of, without_tags

MARK_BYTES = 8
_MAX_TEXT = 200
_MAX_LISTED = 64
_STRAY_TITLE_BYTES = 64 << 10
_SIBLING_TITLE = re.compile(r" \((fork from [^()]*|version [0-9a-f]{8})\)$")
_SLUG = re.compile(r"\w[\w.-]{0,200}")


class Summary(msgspec.Struct, omit_defaults=True):
    """The same on every host. Times are epoch milliseconds.

    A *mark* is a hash of all message uuids up to some message. One conversation is a prefix of
    another exactly when its last mark is among the other's marks.
    """

    lines: int = 0
    messages: int = 0
    mark: bytes = b""
    leaf: str = ""
    prompt_mark: bytes = b""
    prompt_at: int = 0
    activity: int = 0
    turn_ended: bool = False
    first_prompt: str = ""
    auto_title: str = ""
    title: str = ""
    title_at: int = 0
    has_sibling_title: bool = False
    """The last title line is one that a restore derived, and the CLI then wrote again."""
    tag: str = ""
    tag_at: int = 0
    git_branch: str = ""
    slugs: tuple[str, ...] = ()
    opening: str = ""
    """What the session began with, where ``first_prompt`` doesn't say it well."""
    opening_rank: int = 0
    stray_leaf: str = ""
    """The message that ``auto_title`` sums up, for as long as this transcript has not held it."""
    stray_bytes: int = 0
    """How much has followed that title."""
    starter: str = ""
    """A ``Starter``. Empty where a writer that doesn't know the field has had a part."""

    @property
    def label(self) -> str:
        """The title to show.

        Older CLIs head a file with titles of other sessions. Like the SDK, this believes such a
        title only while the file is short.
        """
        is_stray = self.stray_bytes >= _STRAY_TITLE_BYTES
        own = self.opening or without_tags(self.first_prompt)
        return self.title or (own if is_stray and own else self.auto_title or own)

    @property
    def shown_prompt(self) -> str:
        """The first prompt, or the opening where that is empty or one of the CLI's tags."""
        if self._is_poor:
            return self.opening or without_tags(self.first_prompt)
        return self.first_prompt

    @property
    def lacks_opening(self) -> bool:
        """Whether a writer that knows no ``opening`` has left this without a good title."""
        is_named = bool(self.title or self.auto_title or self.opening_rank)
        return self._is_poor and self.lines > 0 and not is_named

    @property
    def _is_poor(self) -> bool:
        return not self.first_prompt or self.first_prompt.startswith("<")


def with_newest_labels(summary: Summary, other: Summary) -> Summary:
    """The first summary, with whichever title and tag were set last."""
    if other.title_at > summary.title_at:
        summary = replace(summary, title=other.title, title_at=other.title_at)
    if other.tag_at > summary.tag_at:
        summary = replace(summary, tag=other.tag, tag_at=other.tag_at)
    return summary


def with_opening(summary: Summary, transcript: Path | None) -> Summary:
    """Make up for a summary that ``lacks_opening``, from its transcript."""
    if transcript is None or not summary.lacks_opening:
        return summary
    best = Rank.NOTHING, ""
    with transcript.open("rb") as file:
        while best[0] is not Rank.PROMPT and (line := file.readline(MAX_LINE_BYTES)):
            offered = opening_of(parse(line) or Entry(), line)
            best = offered if offered[0] > best[0] else best
    return replace(summary, opening=_clip(best[1]), opening_rank=int(best[0]))


def split_marks(marks: bytes) -> list[bytes]:
    return [marks[start : start + MARK_BYTES] for start in range(0, len(marks), MARK_BYTES)]


class Summarizer:
    """Folds a transcript's bytes, in chunks of any size, into a summary.

    It also follows the session's project: ``cwd`` is the present one, and ``dirs`` lists all that
    it has had, in order.
    """

    def __init__(
        self,
        summary: Summary | None = None,
        *,
        now: int = 0,
        folder: str = "",
        cwd: str | None = None,
        dirs: Sequence[str] = (),
    ) -> None:
        self._summary = replace(summary or Summary())
        self._now, self._folder = now, folder
        self._buffer = LineBuffer()
        self._marks = bytearray()
        self._last: Entry | None = None
        self._last_timed: Entry | None = None
        self._last_seen_cwd: str | None = None
        self.cwd, self.dirs = cwd, list(dirs)

    def feed(self, data: bytes) -> None:
        summary = self._summary
        for line in io.BytesIO(self._buffer.feed(data)):
            if is_added(line):
                continue
            summary.lines += line.endswith(b"\n")
            if summary.stray_leaf:
                summary.stray_bytes = min(summary.stray_bytes + len(line), _STRAY_TITLE_BYTES)
            if entry := parse(line):
                self._add(entry, line)

    def skip(self, data: bytes) -> None:
        """Count lines that are in the file but not part of its conversation."""
        self._summary.lines += without_added(data).count(b"\n")

    def take(self) -> tuple[Summary, bytes]:
        """The summary so far, and the marks that are new since the last call."""
        rest = self._buffer.rest
        if rest.endswith(b"}") and (entry := parse(line := bytes(rest))):
            self._add(entry, line)
        if self._last:
            self._summary.activity = self._activity()
            self._summary.turn_ended = self._last.ends_turn
        marks, self._marks = bytes(self._marks), bytearray()
        return replace(self._summary), marks

    def _add(self, entry: Entry, line: bytes) -> None:
        summary = self._summary
        is_at_start = not (summary.messages or summary.opening_rank or summary.first_prompt)
        if entry.cwd != self._last_seen_cwd or entry.relocated_cwd:
            self._follow_project(entry)
        if summary.messages <= 1:
            self._note_starter(entry, line)
        # The leaf test keeps a last line from counting again when its newline arrives.
        if entry.is_message and (uuid := (entry.uuid or "")[:_MAX_TEXT]) != summary.leaf:
            self._add_message(entry, uuid)
        elif entry.type == "custom-title":
            self._add_title(entry.custom_title or "")
        elif entry.type == "tag" and _clip(entry.tag) != summary.tag:
            summary.tag = _clip(entry.tag)
            summary.tag_at = max(self._now, summary.tag_at + 1)
        elif entry.type in ("ai-title", "summary"):
            summary.auto_title = _clip(entry.ai_title or entry.summary)
            summary.stray_leaf = "" if summary.messages else _clip(entry.leaf_uuid)
            summary.stray_bytes = 0
        if summary.stray_leaf and summary.stray_leaf == entry.uuid:
            summary.stray_leaf, summary.stray_bytes = "", 0
        if is_at_start or 0 < summary.opening_rank < Rank.PROMPT:
            self._add_opening(*opening_of(entry, line))
        if entry.slug and entry.slug not in summary.slugs and _SLUG.fullmatch(entry.slug):
            summary.slugs = (*summary.slugs, entry.slug)[-_MAX_LISTED:]

    def _note_starter(self, entry: Entry, line: bytes) -> None:
        summary = self._summary
        if entry.uuid and not (summary.starter or summary.messages):
            summary.starter = entry.starter.value
        if summary.starter and not entry.is_message and names_a_team(line):
            summary.starter = Starter.AGENT.value

    def _add_opening(self, rank: Rank, text: str) -> None:
        summary, text = self._summary, _clip(text)
        if rank is Rank.PROMPT and text == summary.first_prompt and not text.startswith("<"):
            summary.opening, summary.opening_rank = "", 0  # As in most sessions.
        elif rank > summary.opening_rank:
            summary.opening, summary.opening_rank = text, int(rank)

    def _add_title(self, title: str) -> None:
        summary = self._summary
        summary.has_sibling_title = bool(_SIBLING_TITLE.search(title[-2 * _MAX_TEXT :]))
        if not summary.has_sibling_title and _clip(title) != summary.title:
            summary.title = _clip(title)
            summary.title_at = max(self._now, summary.title_at + 1)

    def _add_message(self, entry: Entry, uuid: str) -> None:
        summary = self._summary
        summary.mark = hashlib.sha256(summary.mark + uuid.encode()).digest()[:MARK_BYTES]
        self._marks += summary.mark
        summary.messages += 1
        summary.leaf = uuid
        self._last = entry
        if entry.timestamp:
            self._last_timed = entry
        summary.git_branch = (entry.git_branch or summary.git_branch)[:_MAX_TEXT]
        if entry.type == "user" and (prompt := entry.prompt) is not None:
            summary.prompt_mark, summary.prompt_at = summary.mark, self._activity()
            summary.first_prompt = summary.first_prompt or _clip(prompt)

    def _activity(self) -> int:
        return (self._last_timed and self._last_timed.time_ms) or self._summary.activity

    def _follow_project(self, entry: Entry) -> None:
        if entry.type == "relocated" and entry.relocated_cwd:
            self._enter(entry.relocated_cwd)
        elif entry.cwd and entry.cwd != self._last_seen_cwd:
            self._last_seen_cwd = entry.cwd
            # Later entries follow the shell's cd, so they count only where they explain the
            # folder and the first did not, as when someone moved the file by hand.
            if not self.cwd or folder_name(entry.cwd) == self._folder != folder_name(self.cwd):
                self._enter(entry.cwd)

    def _enter(self, cwd: str) -> None:
        if can_be_cwd(cwd):
            self.cwd = cwd
            if cwd not in self.dirs and len(self.dirs) < _MAX_LISTED:
                self.dirs.append(cwd)


def _clip(text: str | None) -> str:
    start = (text or "")[: 4 * _MAX_TEXT].encode(errors="replace").decode()  # Lone surrogates
    return " ".join(start.split())[:_MAX_TEXT]
