"""Saved tool results that a fork cites, and that stayed in the folder of the session it came from.

They are restored into the fork's own folder, which is where the note sends the model.
"""

import itertools
import re
import shutil
from collections.abc import Callable, Container
from pathlib import Path

from sessync.claude.entries import runs_of_lines
from sessync.claude.side_files import SAVED
from sessync.errors import DamagedError, NoSuchSessionError
from sessync.remap.origin import Origin
from sessync.remap.project import Verdict, compare
from sessync.store.checkout import checked_out
from sessync.store.objects import SessionObjects
from sessync.store.tree import load_conversations
from sessync.system.files import open_own

_RESULT = re.compile(rb"tool-results[/\\]+(\w[\w.-]{0,200}\w)")
_OWNER = re.compile(rb"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})[/\\]+\Z")
_MOST_OWNERS = 32


def stage_inherited(
    objects: SessionObjects,
    source: Origin,
    transcript: Path,
    start: int,
    have: Container[str],
    stage: Callable[[str], Path],
) -> dict[str, Path]:
    """Stage what the transcript cites from ``start`` on, and the session doesn't ``have``.

    Returns the files by logical path. A transcript may name any session, so only those of the same
    project give theirs. One that is gone or damaged gives none.
    """
    staged: dict[str, Path] = {}
    cited = _cited(transcript, start, objects.id, have)
    for owner, wanted in list(cited.items())[:_MOST_OWNERS]:
        parent = SessionObjects(objects.store, owner)
        try:
            for branch in load_conversations(parent) if parent.listing.segments else ():
                missing = wanted - staged.keys()
                if not missing or compare(branch.tip.header.origin, source) is not Verdict.SAME:
                    continue
                with checked_out(parent, branch, wanted=missing.__contains__) as files:
                    for logical, path in files.items():
                        staged[logical] = stage(logical)
                        with path.open("rb") as old, open_own(staged[logical], "wb") as new:
                            shutil.copyfileobj(old, new)
        except (DamagedError, NoSuchSessionError):
            continue
    return staged


def _cited(transcript: Path, start: int, own_id: str, have: Container[str]) -> dict[str, set[str]]:
    """Logical paths, by the id of the session that saved them."""
    cited: dict[str, set[str]] = {}
    with open_own(transcript) as file:
        file.seek(start)
        likely = (run for run in runs_of_lines(file) if b"tool-results" in run)  # This is quicker.
        for result in itertools.chain.from_iterable(map(_RESULT.finditer, likely)):
            owner = _OWNER.search(result.string[max(0, result.start() - 40) : result.start()])
            logical = SAVED + result[1].decode()
            if owner and owner[1].decode() != own_id and logical not in have:
                cited.setdefault(owner[1].decode(), set()).add(logical)
    return cited
