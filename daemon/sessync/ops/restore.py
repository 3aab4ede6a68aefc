"""Restore one session by id, by ref or as the latest: for the command line, Python and HTTP."""

import os
import shlex
from pathlib import Path

from msgspec.structs import replace

from sessync.errors import NoSuchSessionError
from sessync.ops.ref_job import RefJob
from sessync.remap.note import note_for
from sessync.settings import Settings
from sessync.sync.find import Latest, resolve
from sessync.sync.local.host import Host
from sessync.sync.pull.restore import Request, Restored, restore


def news_of(result: Restored) -> list[str]:
    """What a person should hear of a restore, apart from its warnings."""
    place = result.cwd or os.path.dirname(result.transcript)
    news = [f"Restored {result.id} from {result.origin.host} to {place}."] if result.changed else []
    if result.siblings and result.is_forked:
        news += [f"The session has a fork. Its other side is here as {s}." for s in result.siblings]
        news.append(f"To give one side the id everywhere: sessync settle {shlex.quote(result.id)}")
    elif result.siblings and result.changed:
        news.append(f"Its fork is settled. What was not chosen is {', '.join(result.siblings)}.")
    return news


def restore_one(
    host: Host, request: Request, session_id: str | None, job: RefJob | None, project: str
) -> Restored:
    """Restore the session of that id, or else start the ref's job, or else the project's latest."""
    if session_id is not None:
        found = resolve(host, session_id)
        return restore(host, found.objects, replace(request, side=found.local_id))
    if job is None:
        found = resolve(host, Latest(project, request.locator.given_rules))
        return restore(host, found.objects, replace(request, cwd=project))
    if (result := job.start(request)) is None:
        raise NoSuchSessionError("This ref names no session yet. --if-exists accepts that.")
    return result


def move_note(settings: Settings, restored: Restored) -> str | None:
    """What the model should be told of the session's new folders, if it doesn't know them."""

    def as_the_agent_sees(path: Path) -> Path:
        if settings.agent_claude_dir and path.is_relative_to(settings.claude_dir):
            return Path(settings.agent_claude_dir, path.relative_to(settings.claude_dir))
        return path

    return note_for(Path(restored.transcript), restored.cwd, shown=as_the_agent_sees)
