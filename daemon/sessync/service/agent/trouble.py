"""What is wrong with mirroring on this host, in one line, from local state alone."""

import time

import msgspec

from sessync.settings import Settings
from sessync.sync.local.quick_status import QuickStatus
from sessync.text import age, plain

PATIENCE_SECONDS = 60


class Trouble(msgspec.Struct, frozen=True):
    name: str
    """A few words, which stay the same while it lasts."""
    line: str
    """The cause and the remedy. It names the host, since other hosts show a transcript's again."""


def find_trouble(settings: Settings, seen: QuickStatus) -> Trouble | None:
    """Mirroring that has failed for a minute, or else an installed service that doesn't run."""
    began = min((failure.since or failure.time for failure in seen.failures), default=None)
    if began is not None and time.time() - began >= PATIENCE_SECONDS:
        latest = max(seen.failures, key=lambda failure: failure.time)
        cause = plain(latest.message.partition("\nNot sent:")[0])[:400]
        then = "The daemon then goes on by itself" if seen.has_daemon else "Then run `sessync sync`"
        since = age(began).removesuffix(" ago")
        return Trouble(
            "not mirroring",
            f"Mirroring on {settings.host} has been failing for {since}. {cause} {then}.",
        )
    if seen.has_daemon:
        return None
    from sessync.service.setup.managers import service_for

    service = service_for(settings)
    if not service.path.exists():
        return None
    return Trouble(
        "daemon stopped",
        f"The daemon on {settings.host} isn't running, so other hosts' work doesn't arrive, and "
        "this one's is sent only when a turn ends. `sessync service install` starts it again. "
        f"Its log is in {service.where_logs_are}.",
    )
