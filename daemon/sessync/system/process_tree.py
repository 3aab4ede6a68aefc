"""Start a command, and find every process that it starts, directly or not."""

import contextlib
import os
import signal
import sys
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import msgspec

from sessync.system import keeper

if TYPE_CHECKING:
    import psutil

_MARK = "SESSYNC_RUNS"
"""Holds an id for each tree that a process is in. Trees may nest."""


class Member(msgspec.Struct, frozen=True):
    """A running process of a tree."""

    process: "psutil.Process"
    arguments: tuple[str, ...]
    name: str
    is_detached: bool
    """Whether it is in another session than this process, as a daemon is."""

    @property
    def pid(self) -> int:
        return self.process.pid

    def send(self, number: signal.Signals) -> None:
        """Signal it, unless it has ended, its pid is now another's, or it is another user's."""
        import psutil

        with contextlib.suppress(psutil.Error):
            self.process.send_signal(number)


class ProcessTree:
    """A running command. Making one raises ``OSError`` if the command can't be started.

    The command stays in this process's group, so a terminal's keys and job control reach it as
    usual. ``on_change`` is called, in another thread, when its first process ends and when the
    last does.
    """

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], on_change: Callable[[], None]
    ) -> None:
        self.status: int | None = None
        """The first process's, once it has ended. For a signal, that is 128 and its number."""
        self.keeper_was_killed = False
        """Then the command may still be running, and ``status`` is the keeper's."""
        self._first = 0
        self._keeper_has_ended = False
        self._id, self._on_change = uuid.uuid4().hex, on_change
        marks = " ".join([*env.get(_MARK, "").split(), self._id])
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, exit statuses are lost.
        reading, writing = os.pipe()
        self._reports = os.fdopen(reading)
        try:
            # Descriptors that this process inherited pass on too, such as <(...)'s.
            os.set_inheritable(writing, True)
            arguments = [sys.executable, "-I", "-S", keeper.__file__, str(writing), *command]
            self._keeper = os.posix_spawn(
                sys.executable, arguments, {**env, _MARK: marks}, setsigmask=signal.valid_signals()
            )
        finally:
            os.close(writing)
        self._note(self._reports.readline())
        threading.Thread(target=self._follow, name="sessync-command", daemon=True).start()

    def signal_first(self, number: signal.Signals) -> None:
        """Signal the process that the command began as, unless it has ended."""
        if self._first and self.status is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(self._first, number)

    def signal_all(self, number: signal.Signals, is_meant: Callable[[Member], bool]) -> None:
        """Signal the first process and the chosen others, once each, and wake any suspended one.

        Parents come first, so that a shell doesn't go on to its next step.
        """
        members = [member for member in self.members() if is_meant(member)]
        first = self._first if self.status is None else None
        for each in (number, signal.SIGCONT):
            self.signal_first(each)
            for member in members:
                if member.pid != first:
                    member.send(each)

    def members(self) -> list[Member]:
        """The command's running processes, each parent before its children."""
        if self._keeper_has_ended and self._orphans_are_adopted:
            return []
        if sys.platform == "linux" and not _proc_is_ours():
            return []
        # A process whose parent ends during one look can be missed by that look.
        found = dict.fromkeys([*self._look(), *self._look()])
        return [member for process in found if (member := _describe(process))]

    def release(self) -> None:
        """Stop keeping track of the processes that are left. They run on."""
        if not self._keeper_has_ended:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._keeper, signal.SIGKILL)

    @property
    def _orphans_are_adopted(self) -> bool:
        return keeper.CAN_ADOPT and not self.keeper_was_killed

    def _look(self) -> list["psutil.Process"]:
        import psutil

        roots = [] if self._orphans_are_adopted else _marked_orphans(self._id)
        found = []
        with contextlib.suppress(psutil.Error):
            if not self._keeper_has_ended:
                found += psutil.Process(self._keeper).children(recursive=True)
        for root in roots:
            with contextlib.suppress(psutil.Error):
                found += [root, *root.children(recursive=True)]
        return [process for process in found if process.pid != self._keeper]

    def _follow(self) -> None:
        with self._reports:
            for line in self._reports:
                self._note(line)
                self._on_change()
        ending = os.waitstatus_to_exitcode(os.waitpid(self._keeper, 0)[1])
        self.keeper_was_killed, self._keeper_has_ended = ending != 0, True
        if self.status is None:
            self.status = ending if ending > 0 else 128 - ending
        self._on_change()

    def _note(self, report: str) -> None:
        match report.split():
            case ["started", pid]:
                self._first = int(pid)
            case ["ended", status]:
                self.status = int(status)
            case ["failed", errno]:
                raise OSError(int(errno), os.strerror(int(errno)))


def is_in_the_foreground() -> bool:
    """Whether a terminal's keys signal this process's group."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _describe(process: "psutil.Process") -> Member | None:
    """Return ``None`` if the process has ended."""
    import psutil

    try:
        # On Linux the first thread is a zombie while the others still run.
        if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
            return None
        facts = process.as_dict(["cmdline", "name"])
        is_detached = os.getsid(process.pid) != os.getsid(0)
    except (psutil.Error, OSError):
        return None
    return Member(process, tuple(facts["cmdline"] or ()), facts["name"] or "?", is_detached)


def _marked_orphans(tree_id: str) -> list["psutil.Process"]:
    """Find a tree's orphans by their environment, where no keeper has adopted them.

    One that has cleared its environment is missed. One that was only handed the environment, by
    an editor or a server that was running before, has a parent in another session, and is left out.
    """
    import psutil

    began, found = psutil.Process().create_time(), []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            may_be_ours = process.create_time() >= began and (
                process.ppid() == 1 or os.getsid(pid) == os.getsid(0)
            )
            if may_be_ours and tree_id in process.environ().get(_MARK, "").split():
                found.append(process)
    return found


def _proc_is_ours() -> bool:
    """Whether ``/proc`` shows this pid namespace. Another's pids would name the wrong processes."""
    try:
        return os.readlink("/proc/self") == str(os.getpid())
    except OSError:
        return False
