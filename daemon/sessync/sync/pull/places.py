"""Whether a followed session has a place on this host, and why not, for ``status``."""

import os

import msgspec
from msgspec.structs import replace

from sessync.remap.filters import is_synced
from sessync.remap.origin import Origin, describe
from sessync.remap.placement import AmbiguousPlaceError, Locator, OtherProjectError
from sessync.sync.local.facts import WARNING, Fact
from sessync.sync.local.host import Host

NO_PLACE = Fact("no-place", str)
"""Set while a session's card waits for its project. The text, if any, says what is in the way."""


class Obstacle(msgspec.Struct, frozen=True):
    reason: str = ""
    """Empty if the project is simply not here."""
    is_wanted: bool = True
    """False if the config leaves the project out, so that nobody needs to hear of it."""


class Places:
    """For one poll. Each checkout that sessions come from is sought once."""

    def __init__(self, host: Host, locator: Locator) -> None:
        self._host, self._locator = host, locator
        self._found: dict[Origin, Obstacle | None] = {}

    def obstacle(self, source: Origin) -> Obstacle | None:
        """``None`` if a session from there has a place."""
        key = replace(source, local_id="", head="")
        if key not in self._found:
            self._found[key] = self._seek(source)
        return self._found[key]

    def _seek(self, source: Origin) -> Obstacle | None:
        settings = self._host.settings
        try:
            cwd = self._locator.locate(source).cwd
        except AmbiguousPlaceError as error:
            reason = "" if isinstance(error, OtherProjectError) else str(error)
            return Obstacle(reason, bool(reason) or is_synced(settings, source))
        if not os.path.isdir(cwd):
            return Obstacle(is_wanted=is_synced(settings, replace(source, cwd=cwd, root="")))
        return None if is_synced(settings, describe(settings, cwd)) else Obstacle(is_wanted=False)


def explain(host: Host, session_id: str, obstacle: Obstacle | None) -> None:
    """Keep why a session is not followed, or with ``None`` forget it."""
    reason = obstacle.reason if obstacle and obstacle.is_wanted else None
    warning = not_followed(session_id, reason) if reason else None
    host.db.update_fact(NO_PLACE.of(session_id), reason)
    host.db.update_fact(WARNING.of(f"{session_id} is not followed"), warning)


def not_followed(session_id: str, reason: str) -> str:
    return f"Session {session_id} isn't followed. {reason}"
