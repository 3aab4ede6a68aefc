"""Restore one session by id, by ref or as the latest: for the command line, Python and HTTP."""

from dataclasses import replace

from sessync.errors import NoSuchSessionError
from sessync.ops.ref_job import RefJob
from sessync.sync.find import Latest, resolve
from sessync.sync.local.host import Host
from sessync.sync.pull.restore import Request, Restored, restore


def restore_one(
    host: Host, request: Request, session_id: str | None, job: RefJob | None, project: str
) -> Restored:
    """Restore the session of that id, or else start the ref's job, or else the project's latest."""
    if session_id is not None:
        return restore(host, resolve(host, session_id).objects, request)
    if job is None:
        found = resolve(host, Latest(project, request.locator.given_rules))
        return restore(host, found.objects, replace(request, cwd=project))
    if (result := job.start(request)) is None:
        raise NoSuchSessionError("This ref names no session yet. --if-exists accepts that.")
    return result
