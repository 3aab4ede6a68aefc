"""Choose a version of a stored session and open it for reading: what show, history and ui share."""

import contextlib
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sessync.claude import entries
from sessync.claude.conversation import Conversation
from sessync.claude.files import TRANSCRIPT
from sessync.claude.handover import Handover, hand_over
from sessync.claude.messages import one_line, text_at
from sessync.errors import NoSuchSessionError, UsageError
from sessync.store import branches
from sessync.store.branches import Branch
from sessync.store.cards import card_for
from sessync.store.checkout import checked_out
from sessync.store.objects import SessionObjects
from sessync.store.tree import Tree, load_conversations, settled_conversations, settled_tree
from sessync.sync.find import Found, SessionInfo, branch_of, held_copy
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState

_AGENT = re.compile(r"(?:session/subagents|agents)/(?:.*/)?agent-([^/]+)\.(jsonl|meta\.json)")
_TASKS = re.compile(r"(?:tasks|todos)/.+\.json")
_MAX_META_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class Subagent:
    id: str
    type: str
    description: str
    call_id: str
    """Of the tool call that started it."""


class Checkout:
    """One version's transcripts and tasks, in temporary files. Each is indexed on first use."""

    def __init__(self, files: dict[str, Path]) -> None:
        self._files = files
        self._agents = {m[1]: m[0] for m in map(_AGENT.fullmatch, files) if m and m[2] == "jsonl"}
        self._conversations: dict[tuple[str, bool], Conversation] = {}

    @functools.cached_property
    def subagents(self) -> list[Subagent]:
        return [self._subagent(agent_id, logical) for agent_id, logical in self._agents.items()]

    def find_agent(self, text: str) -> Subagent:
        """By its id or the start of it, with or without the file name's ``agent-``."""
        wanted = text.strip().lower().removeprefix("agent-").removesuffix(".jsonl")
        found = [agent for agent in self.subagents if agent.id.lower().startswith(wanted)]
        found = [agent for agent in found if agent.id.lower() == wanted] or found
        if not found:
            raise NoSuchSessionError(
                f"This session has no subagent {text!r}. `sessync show` without --agent lists them."
            )
        if len(found) > 1:
            raise UsageError(f"{len(found)} subagents start with {text!r}. Give more of the id.")
        return found[0]

    def conversation(self, agent: Subagent | None = None, *, earlier: bool = False) -> Conversation:
        key = self._agents[agent.id] if agent else TRANSCRIPT, earlier
        if key not in self._conversations:
            path = self._files.get(key[0])
            self._conversations[key] = Conversation(path, is_subagent=bool(agent), earlier=earlier)
        return self._conversations[key]

    def handover(self, agent: Subagent | None = None) -> Handover:
        main = self.conversation(agent, earlier=True)
        if agent:
            return hand_over(main, (), ())
        others = (self.conversation(other, earlier=True) for other in self.subagents)
        tasks = sorted(filter(_TASKS.fullmatch, self._files), key=lambda name: (len(name), name))
        return hand_over(main, others, [self._files[name] for name in tasks])

    def _subagent(self, agent_id: str, logical: str) -> Subagent:
        meta = {}
        if path := self._files.get(logical.removesuffix(".jsonl") + ".meta.json"):
            with path.open("rb") as file:
                meta = entries.load(file.read(_MAX_META_BYTES)) or {}
        names = ("agentType", "description", "toolUseId")
        return Subagent(agent_id, *(one_line(text_at(meta, name)) for name in names))


def fetched(
    objects: SessionObjects, branch: Branch
) -> contextlib.AbstractContextManager[dict[str, Path]]:
    """The files for a ``Checkout``."""
    return checked_out(objects, branch, wanted=_is_read)


def whole_tree(objects: SessionObjects) -> Tree:
    """The tree of a session that exists, damaged or not."""
    tree = settled_tree(objects)
    if not tree.conversations and not tree.problems:
        load_conversations(objects)  # It says whether the session was deleted or never stored.
    return tree


def choose_branch(
    host: Host, found: Found, at: str | None = None, tree: Tree | None = None
) -> Branch:
    """The version ``at``, or else what the session or sibling that was named would resume here."""
    held = held_copy(host, found)
    if version := at or (held.tip if held and held.restored.pinned else None):
        return (tree or whole_tree(found.objects)).version(version.strip())
    return branch_of(tree.conversations if tree else settled_conversations(found.objects), held)


def local_ids(host: Host, objects: SessionObjects, forks: Sequence[Branch]) -> dict[str, list[str]]:
    """The ids under which this host holds branches and old versions, by their commit."""

    def commit_of(copy: SessionState) -> str:
        return copy.tip if copy.restored.pinned else branches.follow(forks, copy.summary).tip.id

    held: dict[str, list[str]] = {}
    for copy in host.db.of_session(objects.id):
        if forks and copy.header and host.claude.has(copy.local):
            held.setdefault(commit_of(copy), []).append(copy.id)
    return held


def info_of(branch: Branch) -> SessionInfo:
    """Describe a branch, with the title and tag that a restore would give it."""
    return SessionInfo.of(card_for(branch.tip, branch.labelled))


def _is_read(logical: str) -> bool:
    return logical == TRANSCRIPT or bool(_AGENT.fullmatch(logical) or _TASKS.fullmatch(logical))
