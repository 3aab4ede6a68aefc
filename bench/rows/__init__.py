"""The rows of the table, in its order."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from bench.lab import Trial
from bench.link import Shape
from bench.results import Figure
from bench.rows import (
    code,
    copying,
    crowd,
    daemon_costs,
    finding,
    huge,
    inside_claude,
    lag,
    long_session,
    many_sessions,
    shell_function,
    start_up,
)
from bench.workloads import OLDER

_BOTH_LINKS = Shape.CAPPED, Shape.UNCAPPED
_RACES = Shape.CAPPED, Shape.UNCAPPED, Shape.LOOPBACK
_GIGABIT = (Shape.GIGABIT,)


@dataclass(frozen=True, slots=True)
class Row:
    measure: Callable[[Trial], tuple[str, list[Figure]]]
    """Returns a description of the work, with its true size, and the figures."""
    links: tuple[Shape, ...] = (Shape.CAPPED,)
    """A row that uses only ``INSTANT`` gives figures that no link affects."""
    uses_store: bool = True


ROWS = {
    "restore-quiet": Row(long_session.restore_quiet, _RACES),
    "restore-quiet-older": Row(partial(long_session.restore_quiet, workload=OLDER), _RACES),
    "restore-killed": Row(long_session.restore_killed, _BOTH_LINKS),
    "first-sync": Row(many_sessions.first_sync, _RACES),
    "first-sync-older": Row(partial(many_sessions.first_sync, workload=OLDER), _RACES),
    "restore-all": Row(many_sessions.restore_all, _RACES),
    "restore-all-older": Row(partial(many_sessions.restore_all, workload=OLDER), _RACES),
    "first-sync-500": Row(partial(many_sessions.first_sync, large=True), _GIGABIT),
    "first-sync-500-older": Row(
        partial(many_sessions.first_sync, workload=OLDER, large=True), _GIGABIT
    ),
    "restore-all-500": Row(partial(many_sessions.restore_all, large=True), _GIGABIT),
    "restore-all-500-older": Row(
        partial(many_sessions.restore_all, workload=OLDER, large=True), _GIGABIT
    ),
    "nothing-new": Row(many_sessions.nothing_new),
    "lone-append": Row(lag.lone),
    "busy": Row(lag.busy),
    "write": Row(long_session.write, (Shape.INSTANT,)),
    "lookups": Row(crowd.lookups),
    "cached-list": Row(finding.cached_list),
    "search": Row(finding.search),
    "search-3500": Row(partial(finding.search, times=10)),
    "idle": Row(crowd.idle),
    "idle-night": Row(daemon_costs.idle_night, (Shape.INSTANT,)),
    "follower": Row(daemon_costs.new_follower, (Shape.INSTANT,)),
    "burst": Row(daemon_costs.burst, _GIGABIT),
    "burst-older": Row(partial(daemon_costs.burst, workload=OLDER), _GIGABIT),
    "code-save": Row(code.save, (Shape.INSTANT,)),
    "code-idle": Row(code.idle, (Shape.INSTANT,)),
    "huge": Row(huge.huge),
    "function": Row(shell_function.function),
    "prompt-hook": Row(inside_claude.prompt_hook),
    "status-line": Row(inside_claude.status_line, (Shape.INSTANT,)),
    "copy-gigabyte": Row(copying.gigabyte, _GIGABIT),
    "copy-many": Row(copying.many, _GIGABIT),
    "help": Row(start_up.show_help, (Shape.INSTANT,), uses_store=False),
}
