"""What the hooks say inside Claude when a session starts, and before each prompt."""

import time

from sessync.claude.files import LocalSession
from sessync.remap.origin import describe
from sessync.service.agent import notices
from sessync.service.agent.event import Event, Reply, copy_in_use, window_pid
from sessync.service.agent.trouble import find_trouble
from sessync.settings import Settings
from sessync.store.left import left_by
from sessync.sync.local.facts import Fact
from sessync.sync.local.host import Host
from sessync.sync.local.quick_status import quick_status
from sessync.sync.local.state_dir import state_directory
from sessync.sync.pull.checkout_difference import LAST_SAW, difference

_TOLD = Fact("host", dict[str, float], "trouble-told")
"""When each session was last told of each trouble."""
_REPEAT_SECONDS = 1800


def at_start(settings: Settings, event: Event, reply: Reply, *, is_mirrored: bool) -> None:
    """Add to a reply. Under ``run``, which reports for itself, the store is not spoken of."""
    # A restore's word on the checkout gives way to the comparison that is made now.
    reply.to_person += [n for n in notices.take(settings, event.project) if LAST_SAW not in n]
    if not is_mirrored:
        reply.to_person += _trouble(settings, event, is_start=True)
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
    if differs := _checkout_difference(host, local, event.cwd):
        reply.to_person.append(differs)
        reply.to_model.append(
            f"[sessync] {differs} Work that this conversation describes may be missing there: read "
            "files again before you rely on them."
        )


def before_prompt(settings: Settings, event: Event) -> Reply:
    host, reply = Host(settings), Reply()
    trouble = _trouble(settings, event, is_start=False)
    if local := copy_in_use(event, host.claude.copies_of(event.session_id)):
        from sessync.service.agent import stale_window

        reply = stale_window.on_prompt(host, local, event, window_pid())
    reply.to_person += trouble
    return reply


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


def _checkout_difference(host: Host, local: LocalSession, cwd: str) -> str | None:
    """Only after another host has spoken last. Here, a person knows what they have changed."""
    if not (state := host.db.get(local)) or not state.header:
        return None
    left = left_by(state.header)
    here = describe(host.settings, "")
    return None if left.is_on(here) else difference(left, cwd, here.host)
