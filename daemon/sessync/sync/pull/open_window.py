"""What lets a restore replace the transcript under a CLI that waits for its prompt hook.

The CLI may still go on from what it has loaded. So the new file must begin as the old one did, and
hold each line that the next can name as its parent.
"""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from sessync.claude.entries import MAX_LINE_BYTES, encode, is_added
from sessync.errors import SessionLiveError
from sessync.store.branches import Branch
from sessync.store.objects import Node
from sessync.sync.local.session_state import SessionState
from sessync.sync.local.stale_cli import leaves_of
from sessync.system.files import open_own


class Window(msgspec.Struct, frozen=True):
    """An interactive CLI, whose own claim on a session doesn't stop a restore."""

    local_id: str
    pid: int
    before_replacing: Callable[[], None] = lambda: None
    """Called when all is staged. It raises ``SessionLiveError`` if the CLI waits no longer."""


class NotAnExtensionError(SessionLiveError):
    """The stored transcript doesn't begin with the open one, so it has to wait for a close."""


def last_shared(branch: Branch, old: SessionState) -> Node | None:
    """The last commit of a copy that the branch has too, unless a message of the copy follows."""
    if not (ancestry := branch.ancestry):
        return old.node
    own = ancestry.back_from(ancestry.nodes[old.tip]) if old.tip in ancestry.nodes else ()
    shared = next((node for node in own if ancestry.leads_to(node.id, branch.tip.id)), None)
    return shared if shared and shared.header.summary.mark == old.summary.mark else None


def lines_to_carry(branch: Branch, old: SessionState, opened: Path, staged: Path) -> bytes:
    """What the staged transcript needs at its end, for the CLI to reload it or to go on without.

    That is the bookkeeping which only the open one has, and a line that names the new leaf. Raises
    ``NotAnExtensionError`` if the CLI couldn't go on in that transcript even so.
    """
    shared = last_shared(branch, old)
    if not shared or not _begin_alike(opened, staged, shared.header.summary.lines):
        raise NotAnExtensionError(f"Session {old.id} can't be updated while it is open. Close it.")
    present = leaves_of(staged, old.summary.leaf)
    own = leaves_of(opened, old.summary.leaf)
    carried = b"".join(line for uuid, line in own.items() if uuid not in present)
    return carried + _leaf_line(old.id, branch.summary.leaf)


def go_on_from(transcript: Path, leaf: str) -> None:
    """Undo that line, for a CLI that doesn't reload. Else a later resume would hide its turns."""
    with open_own(transcript, "ab") as file:
        file.write(_leaf_line(transcript.stem, leaf))


def _leaf_line(local_id: str, leaf: str) -> bytes:
    """Of two branches in a file, the CLI loads the one that the last such line leads to."""
    return encode({"type": "last-prompt", "leafUuid": leaf, "sessionId": local_id})


def _begin_alike(one: Path, other: Path, count: int) -> bool:
    pairs = itertools.zip_longest(_first_lines(one, count), _first_lines(other, count))
    return all(mine == theirs for mine, theirs in pairs)


def _first_lines(transcript: Path, count: int) -> Iterator[bytes]:
    with open_own(transcript) as file:
        while count and (line := file.readline(MAX_LINE_BYTES)):
            if not is_added(line):
                count -= line.endswith(b"\n")
                yield line
