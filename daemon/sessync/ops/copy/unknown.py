"""The rule for all other names, which a newer sessync or another program wrote."""

import contextlib

from sessync.backends.base import MissingObjectError
from sessync.errors import DamagedError, NewerDataError, WrongKeyError
from sessync.ops.copy.inventory import Part
from sessync.ops.copy.job import Job, Note


def copy_unknown(job: Job, part: Part) -> None:
    """Keep its name. It gets the destination's key, unless the source's doesn't open it."""
    name = part.subject
    if not job.in_dest(part.kind, name).sizes:
        with job.budget.holding(part.sizes[name]), contextlib.suppress(MissingObjectError):
            try:
                data, is_bare = job.source.backend.get(name), name.startswith("meta/")
            except (DamagedError, WrongKeyError) as error:
                if isinstance(error, NewerDataError) and job.is_rekeyed:
                    raise  # The old key would still open it.
                data, is_bare = job.host.backend.get(name), True
            job.put(name, data, bare=is_bare)
    job.note(Note.UNKNOWN, name)
