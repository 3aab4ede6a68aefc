"""The repository of a session whose directory no longer shows one."""

import os
from pathlib import Path

from msgspec.structs import replace

from sessync.claude.folders import folder_name
from sessync.remap.origin import Origin, with_repository
from sessync.remap.worktrees import with_main_checkout
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState
from sessync.sync.memory.binding import fact_of


def with_lost_repository(host: Host, origin: Origin, state: SessionState) -> Origin:
    """A removed worktree or a moved checkout is still its project's, here and on other hosts."""
    was = state.origin
    if origin.remotes or origin.stamp:
        return origin
    if origin.cwd == was.cwd and was.root:
        return with_repository(origin, was)
    if origin.cwd == was.cwd and state.header:  # It was looked for at the first commit.
        return origin
    origin = with_main_checkout(host.settings, origin, host.claude.path(state.local))
    if origin.root or not origin.cwd.startswith("/") or os.path.lexists(origin.cwd):
        return origin
    for top in (cwd := Path(origin.cwd), *cwd.parents):
        binding = host.db.get_fact(fact_of(folder_name(str(top))))
        if binding and binding.checkout and binding.checkout.root == str(top):
            known = replace(binding.checkout, subdir=cwd.relative_to(top).parts)
            return origin if top.exists() else with_repository(origin, known)
    return origin
