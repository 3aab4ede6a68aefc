"""What the hooks say inside Claude when a session starts, and before each prompt."""

import contextlib
import time

from sessync.errors import SessyncError
from sessync.remap.origin import describe
from sessync.service.agent import notices
from sessync.service.agent.event import Event, Reply, copy_in_use, window_pid
from sessync.service.agent.trouble import find_trouble
from sessync.service.client import ask_to_poll
from sessync.settings import Settings
from sessync.store.code import links
from sessync.store.commit import left_by
from sessync.sync.local.facts import Fact
from sessync.sync.local.host import Host
from sessync.sync.local.quick_status import quick_status
from sessync.sync.local.session_state import SessionState
from sessync.sync.local.state_dir import state_directory
from sessync.sync.pull.checkout_difference import LAST_SAW, difference
from sessync.system.threads import spawn

_TOLD = Fact("host", dict[str, float], "trouble-told")
"""When each session was last told of each trouble."""
_REPEAT_SECONDS = 1800
_CODE_SECONDS = 3
"""With the look for a stale copy before it, this stays under the hook's timeout."""


def at_start(settings: Settings, event: Event, reply: Reply, *, is_mirrored: bool) -> None:
    """Add to a reply. Under ``run``, which reports for itself, the store is not spoken of."""
    # A restore's word on the checkout gives way to the comparison that is made now.
    reply.to_person += [n for n in notices.take(settings, event.project) if LAST_SAW not in n]
    if not is_mirrored:
        reply.to_person += _trouble(settings, event, is_start=True)
        ask_to_poll(settings)  # Someone is at this host again.
    has_state = (state_directory(settings) / "state.db").exists()
    if event.source != "resume" or (is_mirrored and not has_state):
        return
    host = Host(settings)
    if not (local := copy_in_use(event, host.claude.copies_of(event.session_id))):
        return
    if not is_mirrored and (pid := window_pid()):
        from sessync.service.agent import stale_window

        stale_window.forget_hold(host, local.id, pid)
        if warnings := stale_window.on_opening(host, local):
            reply.to_person += warnings
            return  # The checkout is compared once those turns are here.
    if not (state := host.db.get(local)) or not state.header:
        return
    left, here = left_by(state.header), describe(settings, "")
    if left.is_on(here):
        return  # Here, a person knows what they have changed.
    if differs := difference(left, event.cwd, here.host):
        reply.to_person.append(differs)
        reply.to_model.append(
            f"[sessync] {differs} Work that this conversation describes may be missing there: read "
            "files again before you rely on them."
        )
    if window_pid() and not any(" is waiting" in line for line in reply.to_person):
        with contextlib.suppress(SessyncError, OSError):  # A timeout is one.
            look = spawn("look", lambda: _waiting_code(host, state, event.cwd))
            reply.to_person += look.result(_CODE_SECONDS)


def before_prompt(settings: Settings, event: Event) -> Reply:
    host, reply = Host(settings), Reply()
    trouble = _trouble(settings, event, is_start=False)
    if local := copy_in_use(event, host.claude.copies_of(event.session_id)):
        from sessync.service.agent import stale_window

        reply = stale_window.on_prompt(host, local, event, window_pid())
    reply.to_person += trouble
    return reply


def after_unchecked_turn(settings: Settings, event: Event, pid: int) -> Reply:
    from sessync.service.agent import stale_window

    host = Host(settings)
    local = copy_in_use(event, host.claude.copies_of(event.session_id))
    return stale_window.after_unchecked_turn(host, local, pid) if local else Reply()


def _trouble(settings: Settings, event: Event, *, is_start: bool) -> list[str]:
    """A line at each start, and before a prompt unless this session has had it lately."""
    if not (trouble := find_trouble(settings, quick_status(settings, event.transcript))):
        return []
    db, now, key = Host(settings).db, time.time(), f"{event.session_id} {trouble.name}"
    told = {
        k: at for k, at in (db.get_fact(_TOLD) or {}).items() if abs(now - at) < _REPEAT_SECONDS
    }
    if key in told and not is_start:
        return []
    db.set_fact(_TOLD, told | {key: now})
    return [trouble.line]


def _waiting_code(host: Host, copy: SessionState, cwd: str) -> list[str]:
    """For a session that no command offered code with, as after a catch-up or Claude's picker."""
    if not links(host.store, copy.session):
        return []
    from sessync.sync.pull import code

    if not (found := code.waiting_with(host, copy)):
        return []
    checkout, offer = found
    code.note_waiting(host, checkout, offer)
    return [code.waiting_line(checkout, offer, cwd)] if offer else []
