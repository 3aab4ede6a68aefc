"""Notice that a session which is open here has gone on at another host, and catch up with it."""

import msgspec

from sessync.claude.files import LocalSession
from sessync.remap.origin import describe
from sessync.store import branches
from sessync.store.commit import left_by
from sessync.store.objects import SessionObjects
from sessync.store.tree import settled_conversations
from sessync.sync.local.facts import Fact
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState
from sessync.sync.pull.open_window import Window
from sessync.sync.pull.plan import Purpose
from sessync.sync.pull.restore import Request, restore
from sessync.sync.push.plan import Mode
from sessync.sync.push.session import push

_REPORTED = Fact("host", list[bytes], "went-on-")


class News(msgspec.Struct, frozen=True):
    """Conversation that the store has and a copy lacks."""

    objects: SessionObjects
    hosts: list[str]
    is_behind: bool
    """A restore would put it in the copy's place. Otherwise it is the other side of a fork."""
    marks: list[bytes]
    own_leaf: str
    """The copy's last message."""


def look_for_news(host: Host, local: LocalSession) -> News | None:
    """Ask the store. The other side of a fork is news until it has been reported."""
    state = host.db.get(local)
    if not state or not state.header or state.restored.pulled:
        # Only a push can say where such a copy stands.
        pushed = push(host, local, Mode.BEFORE_PULL) if host.claude.has(local) else None
        state = pushed.state if pushed else None
    if not state or not state.header:
        return None
    objects = host.objects_of(state)
    conversations = settled_conversations(objects)
    marks = [branch.summary.mark for branch in conversations]
    if ahead := _ahead_of(state, conversations):
        return News(objects, [left_by(ahead.tip.header).host], True, marks, state.summary.leaf)
    here = describe(host.settings, "")
    known = {copy.summary.mark for copy in host.db.of_session(state.session)}
    known.update(host.db.get_fact(_REPORTED.of(state.session)) or ())
    others = (left_by(b.tip.header) for b in conversations if b.summary.mark not in known)
    hosts = {left.host for left in others if not left.is_on(here)}
    return News(objects, sorted(hosts), False, marks, state.summary.leaf) if hosts else None


def report(host: Host, news: News) -> bool:
    """Note that the person is told. Return whether they hadn't been."""
    fact = _REPORTED.of(news.objects.id)
    was_reported = set(news.marks) <= set(host.db.get_fact(fact) or ())
    host.db.set_fact(fact, news.marks)
    return not was_reported


def catch_up(host: Host, news: News, window: Window) -> None:
    """Restore under an open window. Its ``before_replacing`` hears if that replaces its files."""
    restore(host, news.objects, Request(host.locator(), purpose=Purpose.FOLLOW, window=window))


def _ahead_of(state: SessionState, conversations: list[branches.Branch]) -> branches.Branch | None:
    if state.restored.pinned:
        return None
    pick = branches.follow if state.is_sibling else branches.choose
    own = pick(conversations, state.summary)
    return own if own.summary.mark != state.summary.mark else None
