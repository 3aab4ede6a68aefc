"""When each other host was last heard from, as far as this one has followed or restored."""

from collections.abc import Iterable

from sessync.sync.local.facts import Fact
from sessync.sync.local.host import Host

_HEARD = Fact("heard", int)
_KEPT = 50
"""Hosts. Those of CI jobs and pods each have a new name."""


def note_heard(host: Host, news: Iterable[tuple[str, int]]) -> None:
    """Take pairs of a host's name and the time of a message from it, in milliseconds."""
    latest = dict(sorted((name[:200], time) for name, time in news))
    for name in latest.keys() - {"", host.settings.host}:
        known, time = host.db.get_fact(_HEARD.of(name)), min(latest[name], host.now_ms())
        if known is None or time > known:
            host.db.set_fact(_HEARD.of(name), time)
        for oldest in list(last_heard(host))[_KEPT:] if known is None else ():
            host.db.clear_fact(_HEARD.of(oldest))


def last_heard(host: Host) -> dict[str, float]:
    """Epoch seconds by name, the most recent first."""
    heard = sorted(host.db.facts(_HEARD).items(), key=lambda item: -item[1])
    return {name: time / 1000 for name, time in heard}
