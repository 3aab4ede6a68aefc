"""Tell which of many sessions have forked, without asking the store about each.

Every host that continues a session leaves a card of its own, so cards that all hold one
conversation rule a fork out. Only the other sessions' objects need a look.
"""

import contextlib
import itertools
from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec

from sessync.claude.entries import parse
from sessync.claude.files import TRANSCRIPT
from sessync.claude.messages import one_line
from sessync.errors import DamagedError
from sessync.store import branches
from sessync.store.branches import Branch
from sessync.store.catalog import Card, moment_of
from sessync.store.history import SHORT_ID
from sessync.store.names import is_one_chain, without_packed
from sessync.store.objects import Node, SessionObjects
from sessync.store.tree import settled_tree

_PROMPT_CHARS = 200
_COMMITS_OF_A_LINE = 4
"""How far back the start of a prompt's line is sought."""


class Side(msgspec.Struct, frozen=True):
    """One conversation of a fork, as a person tells it from the others."""

    commit: str
    host: str
    """Where its last message was written."""
    updated: datetime
    last_prompt: str


def may_have_forked(cards: Iterable[Card]) -> bool:
    """Judge by one session's cards. Two sides that one host wrote in turn share a card."""
    return len({card.summary.mark for card in cards if card.summary.messages}) > 1


def open_sides(objects: SessionObjects) -> list[Side]:
    """The sides of a session's fork, or none if it has no fork or a settled one."""
    if objects.retry_if_listing_changed(lambda: _has_one_conversation(objects)):
        return []
    sides = branches.standing(settled_tree(objects).conversations)
    return describe(objects, sides) if len(sides) > 1 else []


def describe(objects: SessionObjects, sides: Sequence[Branch]) -> list[Side]:
    """Each side costs the download of one object, which holds its last prompt."""

    def side_of(branch: Branch) -> Side:
        time = moment_of(branch.summary.activity or branch.tip.header.time)
        prompt = objects.retry_if_listing_changed(lambda: _last_prompt(objects, branch))
        return Side(branch.tip.id[:SHORT_ID], branch.speaker, time, prompt)

    return list(map(side_of, sides))


def shown_prompt(text: str) -> str:
    """The start of a prompt, on one line and without lone surrogates."""
    return one_line(text, _PROMPT_CHARS).encode(errors="replace").decode()


def _has_one_conversation(objects: SessionObjects) -> bool:
    """Rule a fork out by the names, or by the few objects beside the longest chain.

    Those mostly hold bookkeeping, as from a window that was closed after the session had moved on.
    """
    segments = without_packed(objects.listing.segments)
    if is_one_chain(segments):
        return True
    with contextlib.suppress(DamagedError):
        last = max(segments)
        steps = objects.chain(last.tip, last.depth)
        whole = {step.segment for step in steps if step.last == step.segment.tip}
        beside = objects.ahead([segment for segment in segments if segment not in whole])
        return not any(_speaks(n) for s in beside for n in objects.nodes(s))
    return False


def _speaks(node: Node) -> bool:
    return bool(node.header.marks) or branches.is_rewrite(node)


def _last_prompt(objects: SessionObjects, branch: Branch) -> str:
    adder = branch.adder_of(branch.summary.prompt_mark)
    if not (adder and branch.ancestry):
        return ""
    data = b""
    for node in itertools.islice(branch.ancestry.back_from(adder), _COMMITS_OF_A_LINE):
        (commit,) = objects.commits_to(node, after=node.header.depth - 1)
        data = b"".join(b for record, b in commit.changes() if record.path == TRANSCRIPT) + data
        for entry in map(parse, reversed(data.split(b"\n"))):
            if entry and entry.is_message and (prompt := entry.prompt) is not None:
                return shown_prompt(prompt)
    return ""
