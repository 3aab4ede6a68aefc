"""Keep a window whose session has gone on elsewhere from forking it by accident."""

import contextlib
import hashlib
import os
import threading
from concurrent.futures import wait

import msgspec

from sessync.claude.files import LocalSession
from sessync.errors import SessionLiveError, SessyncError
from sessync.service.agent.event import Event, Reply
from sessync.sync.local.facts import Fact
from sessync.sync.local.host import Host
from sessync.sync.local.quick_status import Hold
from sessync.sync.pull.open_window import NotAnExtensionError, Window, go_on_from
from sessync.sync.pull.remote_changes import News, catch_up, look_for_news, report
from sessync.system.files import CHUNK_BYTES, chunks, open_own
from sessync.system.threads import spawn

LOOK_SECONDS = 3
CATCH_UP_SECONDS = 3
_RENAMING_SECONDS = 2
"""The three together stay under the hook's timeout."""
_FROM_THE_CLI = ("<task-notification>", "<teammate-message", "<channel ")
_HELD = Fact("held", Hold)


def forget_hold(host: Host, local_id: str, pid: int) -> None:
    """Call when a window loads the session. Another one that is open keeps its hold."""
    from sessync.system.processes import Liveness, judge

    held = host.db.get_fact(fact := _HELD.of(local_id))
    if held and (held.pid == pid or judge({"pid": held.pid}) is Liveness.CLOSED):
        host.db.clear_fact(fact)


def on_opening(host: Host, local: LocalSession) -> list[str]:
    """A warning, if the window has loaded a copy that is behind."""
    news = _look(host, local)
    if not news or not news.is_behind:
        return []
    how = f"exit and run `sessync resume {local.id}`"
    if host.settings.catch_up:
        how = f"send a prompt, which is held while they are fetched, or {how}"
    return [f"{_gone_on(news.hosts)}, and this window lacks those turns. To get them, {how}."]


def on_prompt(host: Host, local: LocalSession, event: Event, pid: int | None) -> Reply:
    """Hold the prompt of the window with this pid, or warn, or say nothing."""
    fact, digest = _HELD.of(local.id), _digest(event.prompt)
    may_hold = host.settings.catch_up and _starts_a_persons_turn(event)
    if (held := host.db.get_fact(fact)) and held.pid == pid:
        # Other text is held too: it may be the old prompt with a command typed after it.
        if may_hold and digest != held.prompt_digest:
            host.db.set_fact(fact, msgspec.structs.replace(held, prompt_digest=digest))
            return _holding(held, local.id)
        return _go_ahead(host, local, held)
    if not (news := _look(host, local)):
        return Reply()
    is_first_word = report(host, news)
    if pid and may_hold and news.is_behind:
        held = Hold(pid, digest, news.hosts, news.own_leaf, can_reload=True)
        if held := _CatchUp(host, local.id, held).run(news):
            return _holding(held, local.id)
        is_first_word = True
    return _warning(news.hosts, local.id) if is_first_word else Reply()


def after_unchecked_turn(host: Host, local: LocalSession, pid: int) -> Reply:
    """Warn if a turn that no prompt hook saw has forked the session, and keep it on screen."""
    if (held := host.db.get_fact(_HELD.of(local.id))) and held.pid == pid:
        return _go_ahead(host, local, held)
    news = _look(host, local)
    return _warning(news.hosts, local.id) if news and report(host, news) else Reply()


def _go_ahead(host: Host, local: LocalSession, held: Hold) -> Reply:
    """End a hold in favour of what the window has loaded."""
    if held.can_reload:
        go_on_from(host.claude.path(local), held.leaf)
    host.db.clear_fact(_HELD.of(local.id))
    return _warning(held.hosts, local.id)


class _CatchUp:
    """One try. Once it is given up, the thread that it leaves behind may replace nothing."""

    def __init__(self, host: Host, local_id: str, held: Hold) -> None:
        self._host, self._local_id, self._held = host, local_id, held
        self._decided = threading.Lock()
        """Taken for good by the first to come: the restore to go on, or the hook to give up."""

    def run(self, news: News) -> Hold | None:
        """The hold that is now in force. ``None`` lets the prompt go ahead in the old file."""
        window = Window(self._local_id, self._held.pid, self._before_replacing)
        job = spawn("catch-up", lambda: catch_up(self._host, news, window))
        wait([job], CATCH_UP_SECONDS)
        if not self._decided.acquire(blocking=False):
            wait([job], _RENAMING_SECONDS)
            return self._held
        if job.done() and isinstance(job.exception(), NotAnExtensionError):
            held = msgspec.structs.replace(self._held, can_reload=False)
            self._host.db.set_fact(_HELD.of(self._local_id), held)
            return held
        return None

    def _before_replacing(self) -> None:
        if not self._decided.acquire(blocking=False):
            raise SessionLiveError("The prompt has gone ahead.")
        self._host.db.set_fact(_HELD.of(self._local_id), self._held)


def _look(host: Host, local: LocalSession) -> News | None:
    with contextlib.suppress(SessyncError, OSError):  # A timeout is one.
        return spawn("look", lambda: look_for_news(host, local)).result(LOOK_SECONDS)
    return None


def _starts_a_persons_turn(event: Event) -> bool:
    """A prompt that is typed during a turn comes with that turn's id, which the transcript has."""
    if event.prompt.startswith(_FROM_THE_CLI):
        return False
    with contextlib.suppress(OSError), open_own(event.transcript) as file:
        size = file.seek(0, os.SEEK_END)
        tail = b"".join(chunks(file, max(0, size - CHUNK_BYTES), size))
        return f'"promptId":"{event.prompt_id}"'.encode(errors="replace") not in tail
    return True


def _digest(prompt: str) -> bytes:
    return hashlib.sha256(prompt.strip().encode(errors="replace")).digest()


def _holding(held: Hold, local_id: str) -> Reply:
    how = f"clear the input with Ctrl-U and type /resume {local_id} (Ctrl-Y brings it back)"
    if not held.can_reload:
        how = f"exit and run `sessync resume {local_id}`"
    line = (
        f"{_gone_on(held.hosts)}, so your prompt was held. To load those turns, {how}. "
        "Or send the same prompt again to go on without them, as a fork that keeps both sides."
    )
    return Reply([line], holds_prompt=True)


def _warning(hosts: list[str], local_id: str) -> Reply:
    line = (
        f"{_gone_on(hosts)}, and this copy lacks those turns. What you add here is kept as a fork. "
        f"To get the other side as a second session, exit and run `sessync restore {local_id}`."
    )
    return Reply([line])


def _gone_on(hosts: list[str]) -> str:
    return f"This session has gone on at {', '.join(name[:100] for name in hosts)}"
