"""Choose a version of a stored session and open it for reading: what show, history and ui share."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from sessync.claude import entries
from sessync.claude.conversation import Conversation
from sessync.claude.files import TRANSCRIPT
from sessync.claude.handover import Handover, hand_over
from sessync.claude.messages import one_line, text_at
from sessync.errors import DamagedError, NoSuchSessionError, UsageError
from sessync.store import branches
from sessync.store.branches import Branch
from sessync.store.cards import card_for
from sessync.store.checkout import checked_out
from sessync.store.objects import SessionObjects
from sessync.store.tree import Tree, load_conversations, load_tree, settled_tree
from sessync.sync.find import SessionInfo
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


@contextlib.contextmanager
def fetched(objects: SessionObjects, branch: Branch) -> Iterator[dict[str, Path]]:
    """The files for a ``Checkout``. A damaged object is passed by if a sound copy exists."""
    with contextlib.ExitStack() as stack:
        try:
            files = stack.enter_context(checked_out(objects, branch, wanted=_is_read))
        except DamagedError:
            tree = load_tree(objects)
            tree.require_sound(objects)
            objects.ignore(tree.unreadable)
            files = stack.enter_context(checked_out(objects, branch, wanted=_is_read))
        yield files


def whole_tree(objects: SessionObjects) -> Tree:
    """The tree of a session that exists, damaged or not."""
    tree = settled_tree(objects)
    if not tree.conversations and not tree.problems:
        load_conversations(objects)  # It says whether the session was deleted or never stored.
    return tree


def choose_branch(
    host: Host, objects: SessionObjects, name: str, at: str | None = None, tree: Tree | None = None
) -> Branch:
    """The version ``at``, or else what ``name`` would resume here: it may be a sibling's id."""
    copies = host.db.of_session(objects.id)
    name = name.strip().lower()
    siblings = [copy for copy in copies if copy.is_sibling and copy.id.startswith(name)]
    sibling = siblings[0] if siblings and not objects.id.lower().startswith(name) else None
    if version := at or (sibling.tip if sibling and sibling.pinned else None):
        return (tree or whole_tree(objects)).version(version.strip())
    forks = (
        tree.conversations
        if tree
        else objects.retry_if_listing_changed(lambda: load_conversations(objects))
    )
    main = next((copy for copy in copies if not copy.is_sibling and copy.header), None)
    if sibling:
        return branches.follow(forks, sibling.summary)
    return branches.choose(forks, main.summary if main else None)


def local_ids(host: Host, objects: SessionObjects, forks: Sequence[Branch]) -> dict[str, list[str]]:
    """The ids under which this host holds branches and old versions, by their commit."""

    def commit_of(copy: SessionState) -> str:
        return copy.tip if copy.pinned else branches.follow(forks, copy.summary).tip.id

    held: dict[str, list[str]] = {}
    for copy in host.db.of_session(objects.id):
        if forks and copy.header and host.claude.has(copy.local):
            held.setdefault(commit_of(copy), []).append(copy.id)
    return held


def info_of(branch: Branch) -> SessionInfo:
    """With a title or tag that was set on an absorbed branch, as a restore would have it."""
    title, tag = branch.newest("title_at").title, branch.newest("tag_at").tag
    summary = msgspec.structs.replace(branch.summary, title=title, tag=tag)
    return SessionInfo.of(msgspec.structs.replace(card_for(branch.tip), summary=summary))


def _is_read(logical: str) -> bool:
    return logical == TRANSCRIPT or bool(_AGENT.fullmatch(logical) or _TASKS.fullmatch(logical))
