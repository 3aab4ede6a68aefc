"""Choose a version of a stored session and open it for reading: what show, history and ui share."""

import contextlib
import functools
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from sessync.claude import entries
from sessync.claude.conversation import Conversation, Extent
from sessync.claude.files import TRANSCRIPT
from sessync.claude.handover import Handover, hand_over
from sessync.claude.messages import Part, Saved, one_line, text_at
from sessync.claude.outline import Outline
from sessync.claude.side_files import SAVED, agent_id_of, meta_of
from sessync.claude.summary import with_opening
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

_CITED_AGENT = re.compile(r"^agentId: ([\w-]+)", re.MULTILINE)
_TASKS = re.compile(r"(?:tasks|todos)/.+\.json")
_MAX_META_BYTES = 1 << 20


class Subagent(msgspec.Struct, frozen=True):
    id: str
    type: str
    description: str
    call_id: str
    """Of the tool call that started it."""


class Checkout:
    """One version's transcripts and tasks, in temporary files. Each is indexed on first use."""

    def __init__(self, files: dict[str, Path]) -> None:
        self._files = files
        self._agents = {found: logical for logical in files if (found := agent_id_of(logical))}
        self._outlines: dict[str, Outline] = {}
        self.transcript = files.get(TRANSCRIPT)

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

    def agent_of(self, call: Part, result: Part | None) -> Subagent | None:
        """The subagent that a tool call started. Older CLIs left no note of the call."""
        cited = _CITED_AGENT.search(result.text) if result else None
        for agent in self.subagents:
            if agent.call_id == call.call_id != "" or (cited and cited[1] == agent.id):
                return agent
        prompt = text_at(call.input, "prompt") if call.tool in ("Task", "Agent") else ""
        unlinked = (agent for agent in self.subagents if prompt and not agent.call_id)
        return next(
            (agent for agent in unlinked if self._task_of(agent.id) == prompt.strip()), None
        )

    def conversation(
        self, agent: Subagent | None = None, extent: Extent = Extent.RESUMED
    ) -> Conversation:
        logical = self._agents[agent.id] if agent else TRANSCRIPT
        if logical not in self._outlines:
            self._outlines[logical] = Outline(self._files.get(logical))
        return Conversation(self._outlines[logical], extent)

    def find_message(
        self, uuid: str, agent: Subagent | None = None, least: Extent = Extent.RESUMED
    ) -> tuple[Conversation, int]:
        """The narrowest conversation that holds a message, and the message's offset in it."""
        extents = list(Extent)
        for extent in extents[extents.index(least) :]:
            conversation = self.conversation(agent, extent)
            if len(offsets := conversation.offsets_of(uuid)) > 1:
                raise UsageError(f"Several messages start with {uuid!r}. Give more of the uuid.")
            if offsets:
                return conversation, offsets[0]
        raise NoSuchSessionError(
            f"This version of the conversation has no message {uuid!r}. "
            "`sessync search` finds one in any version or subagent."
        )

    def saved(self, saved: Saved) -> Path | None:
        """The file with all of a tool's output, if this session holds it and it was fetched."""
        return self._files.get(SAVED + saved.name)

    def handover(self, agent: Subagent | None = None) -> Handover:
        main = self.conversation(agent, Extent.EARLIER)
        if agent:
            return hand_over(main, (), ())
        others = (self.conversation(other, Extent.EARLIER) for other in self.subagents)
        tasks = sorted(filter(_TASKS.fullmatch, self._files), key=lambda name: (len(name), name))
        return hand_over(main, others, [self._files[name] for name in tasks])

    def _subagent(self, agent_id: str, logical: str) -> Subagent:
        meta = {}
        if path := self._files.get(meta_of(logical)):
            with path.open("rb") as file:
                meta = entries.load(file.read(_MAX_META_BYTES)) or {}
        description = text_at(meta, "description") or self._task_of(agent_id)
        texts = text_at(meta, "agentType"), description, text_at(meta, "toolUseId")
        return Subagent(agent_id, *map(one_line, texts))

    def _task_of(self, agent_id: str) -> str:
        with self._files[self._agents[agent_id]].open("rb") as file:
            first = next(entries.read_entries(file), None)
        return (first and first.prompt) or ""


def fetched(
    objects: SessionObjects, branch: Branch, *, saved: bool = False
) -> contextlib.AbstractContextManager[dict[str, Path]]:
    """The files for a ``Checkout``. ``saved`` adds the tools' saved output."""
    return checked_out(
        objects, branch, wanted=lambda path: _is_read(path) or (saved and path.startswith(SAVED))
    )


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


def info_of(branch: Branch, checkout: Checkout) -> SessionInfo:
    """Describe a branch, with the title and tag that a restore would give it."""
    return SessionInfo.of(card_for(branch.tip, with_opening(branch.labelled, checkout.transcript)))


def _is_read(logical: str) -> bool:
    is_agents = agent_id_of(logical.replace(".meta.json", ".jsonl"))
    return logical == TRANSCRIPT or bool(is_agents or _TASKS.fullmatch(logical))
