"""How the checkout here differs from the one that a session left on another host."""

import contextlib
import itertools
import re
from collections.abc import Iterator

from sessync.errors import SessyncError
from sessync.remap.git import Checkout, find_checkout
from sessync.store.commit import Left
from sessync.sync.local.uncommitted import MAX_EDITS, digest_of
from sessync.text import plain

LAST_SAW = "The session last saw"
"""How a restore begins its own warning, which goes by branch and commit alone."""
_COMMIT = re.compile(r"[0-9a-f]{40,64}")
_NAMED = 5


def difference(left: Left, cwd: str, host: str) -> str | None:
    """One sentence, or ``None`` if this checkout is on that branch and has all that work.

    It names this ``host``, since the transcript keeps it and other hosts show it again.
    """
    checkout = find_checkout(cwd)
    if not checkout or not checkout.head:
        return None
    if not (parts := list(_differences(left, checkout))):
        return None
    there, how = left.host[:100], "; it ".join(parts)
    return plain(f"The checkout on {host} isn't as the session left it on {there}: it {how}.")


def _differences(left: Left, checkout: Checkout) -> Iterator[str]:
    if left.branch not in ("", "HEAD", checkout.branch):
        yield f"is on {checkout.branch or 'no branch'}, not on {left.branch[:100]}"
    committed: set[str] | None = set()
    if _COMMIT.fullmatch(left.head) and left.head != checkout.head:
        committed = _committed_since(left.head, checkout)
    if committed is None:
        yield f"lacks commit {left.head[:8]}"
    lacking = sorted(
        path[:200]
        for path, digest in itertools.islice(left.edits.items(), MAX_EDITS)
        if path not in (committed or ()) and digest_of(checkout.top, path) not in (None, digest)
    )
    if lacking:
        more = " and others" if len(lacking) > _NAMED else ""
        yield f"lacks the uncommitted edits to {', '.join(lacking[:_NAMED])}{more}"


def _committed_since(commit: str, checkout: Checkout) -> set[str] | None:
    """The files that later commits changed, or ``None`` unless ``HEAD`` descends from this one."""
    from sessync.code.git import Git

    git = Git(checkout.top)
    with contextlib.suppress(SessyncError):
        git.run("merge-base", "--is-ancestor", commit, "HEAD")
        return set(git.text("diff-tree", "-r", "--name-only", "-z", commit, "HEAD").split("\0"))
    return None
