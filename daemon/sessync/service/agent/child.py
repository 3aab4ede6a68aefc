"""Run a command as if nothing stood between it and whoever started this process."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, Signals
from typing import TypeVar

import msgspec

from sessync.claude.arguments import is_claude
from sessync.errors import SessyncError
from sessync.system.process_tree import Member, ProcessTree, is_in_the_foreground
from sessync.system.signals import SignalQueue
from sessync.system.threads import spawn
from sessync.text import first_few

T = TypeVar("T")

_FROM_THE_KEYBOARD = (SIGINT, SIGQUIT)
_STOPPING = (*_FROM_THE_KEYBOARD, SIGTERM, SIGHUP)
_GRACE_SHARE = 0.2
"""Of the flush deadline. Processes get this long after a signal, before a harder one is sent."""
_SETTLE_SECONDS = 1
"""How long a background job gets to end, or to turn out to be Claude."""
_LOOK_SECONDS = 0.1


class CantStartError(SessyncError):
    """With the status that a shell would give."""

    exit_code = 126


class StoppedEarlyError(SessyncError):
    """A signal came before the command had started."""

    def __init__(self, number: Signals) -> None:
        super().__init__(f"Stopped by {number.name}, so the command didn't run.")
        self.exit_code = 1 if number is SIGINT else 128 + number  # Ctrl-C is 1 in every command.


class Ended(msgspec.Struct, frozen=True):
    status: int
    """The first process's. For a signal, that is 128 and its number."""
    flush_seconds: float
    """What remains of the flush deadline."""
    claudes: str
    """Names the command's Claude Code processes that still run. Empty if there are none."""
    jobs: str
    """Likewise for its other processes, but for daemons."""


class Child:
    """A command, with all the processes that it starts.

    From the moment it is made, no signal that it passes on ends this process, so none can cut the
    final flush short. ``say`` shows a message to the person.
    """

    _tree: ProcessTree

    def __init__(self, claude_dir: Path, flush_deadline: float, say: Callable[[str], None]) -> None:
        self._claude_dir, self._flush_deadline, self._say = claude_dir, flush_deadline, say
        self._grace = flush_deadline * _GRACE_SHARE
        self._signals = SignalQueue([*_STOPPING, SIGUSR1, SIGUSR2])
        self._was_terminated = False
        self._interrupted_at = -math.inf

    def prepare(self, work: Callable[[], T]) -> T:
        """Do what must come before the command, in another thread.

        A signal raises ``StoppedEarlyError`` at once. The work then goes on, and a request of it
        may hang, so end the process with ``exit_now``.
        """
        working = spawn("prepare", work)
        working.add_done_callback(lambda _: self._signals.wake())
        while not working.done():
            self._refuse_signals(None)
        return working.result()

    def run(self, command: Sequence[str], env: Mapping[str, str]) -> Ended:
        """Run the command until its first process ends, then give the rest a bounded time.

        They are made to end only if this process was told to stop. A command that ends by itself
        may mean to leave a server or a browser behind.
        """
        self._refuse_signals(0)
        try:
            self._tree = tree = ProcessTree(command, env, self._signals.wake)
        except OSError as error:
            raise CantStartError(f"Can't run {command[0]}: {error.strerror}.") from None
        while (status := tree.status) is None:
            self._pass_signals_on(None)
        began = time.monotonic()
        if tree.keeper_was_killed:
            self._pass_on(SIGTERM)

        def is_stopping() -> bool:
            # A Ctrl-C that the command outlived for long was no order to stop.
            return self._was_terminated or self._interrupted_at > began - self._grace

        self._wait_for(lambda _: not is_stopping(), min(_SETTLE_SECONDS, self._grace))
        self._wait_for(lambda one: not is_stopping() and self._is_claude(one), self._grace)
        if is_stopping():
            self._stop_the_rest()
        left = tree.members()
        claudes = [one for one in left if self._is_claude(one)]
        jobs = [one for one in left if one not in claudes and not one.is_detached]
        tree.release()
        # Stopping takes half of the deadline at most, counted from a signal that came meanwhile.
        seconds = max(self._flush_deadline - (time.monotonic() - began), self._flush_deadline / 2)
        return Ended(status, seconds, _names(claudes), _names(jobs))

    def _refuse_signals(self, seconds: float | None) -> None:
        if numbers := self._signals.take(seconds):
            raise StoppedEarlyError(numbers[0])

    def _pass_signals_on(self, seconds: float | None) -> None:
        for number in self._signals.take(seconds):
            self._pass_on(number)

    def _pass_on(self, number: Signals) -> None:
        if number not in _STOPPING:
            self._tree.signal_first(number)
            return
        self._was_terminated |= number is SIGTERM
        self._interrupted_at = time.monotonic()
        # The terminal has signalled the command as well, and a second Ctrl-C would end Claude.
        if not (number in _FROM_THE_KEYBOARD and is_in_the_foreground()):
            self._tree.signal_all(number, self._must_stop)  # A shell would pass it to nobody.

    def _must_stop(self, member: Member) -> bool:
        """Daemons, such as a tmux server, are meant to outlive a Ctrl-C or a closed terminal."""
        return self._was_terminated or not member.is_detached

    def _stop_the_rest(self) -> None:
        for harder in (SIGTERM, SIGKILL):
            if not (left := self._wait_for(self._must_stop, self._grace)):
                return
            self._say(f"sending {harder.name} to {_names(left)}.")
            self._tree.signal_all(harder, self._must_stop)
        self._wait_for(self._must_stop, self._grace / 2)

    def _wait_for(self, is_awaited: Callable[[Member], bool], seconds: float) -> list[Member]:
        """Wait for some processes to end, and return those that haven't. Signals are passed on."""
        began, has_said = time.monotonic(), False
        while left := [one for one in self._tree.members() if is_awaited(one)]:
            if (waited := time.monotonic() - began) >= seconds:
                break
            if waited > _SETTLE_SECONDS and not has_said:
                self._say(f"waiting for {_names(left)} to end.")
                has_said = True
            self._pass_signals_on(min(_LOOK_SECONDS, seconds - waited))
        return left

    def _is_claude(self, member: Member) -> bool:
        """Whether it has claimed a session, or is about to, going by its program's name."""
        has_claim = (self._claude_dir / "sessions" / f"{member.pid}.json").exists()
        return has_claim or any(map(is_claude, (member.name, *member.arguments[:1])))


def _names(members: Sequence[Member]) -> str:
    return first_few([f"{member.name} (pid {member.pid})" for member in members], 5)
