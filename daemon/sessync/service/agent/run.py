"""``sessync run``'s job: the session that a command works in, and how the command is told of it."""

import contextlib
import uuid
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sessync.claude.arguments import Arguments, is_claude
from sessync.claude.entries import read_entries
from sessync.errors import NoSuchSessionError, UsageError
from sessync.ops.choice import Chooser
from sessync.ops.fetch import Fetched, fetch
from sessync.ops.ref_job import Finished, RefJob
from sessync.remap.origin import describe
from sessync.service.agent import command_line, notices
from sessync.service.agent.hooks import MIRRORED
from sessync.service.loop.loop import Mirroring
from sessync.sync.local.host import Host
from sessync.sync.local.scan import pending
from sessync.sync.pull.restore import Request
from sessync.sync.push.flush import flush


class Start(msgspec.Struct, frozen=True):
    cwd: str
    rules: tuple[tuple[str, str], ...] = ()
    fresh: bool = False
    force: bool = False
    in_terminal: bool = False


class Job:
    """Restore a session, mirror it while a command runs, and flush when the command ends.

    With a ref, only that job's sessions are mirrored. Without one, every session is.
    """

    def __init__(self, host: Host, command: Sequence[str], ref: str | None, start: Start) -> None:
        self._host, self._command, self._start = host, command, start
        self._program = command_line.find_program(command[0])
        self._claude = Arguments.parse(command[1:]) if is_claude(command[0]) else None
        if ref and self._claude and self._claude.chooser:
            raise UsageError(
                f"--ref chooses the session, so leave {self._claude.chooser} out of the command."
            )
        self._run = RefJob(host, ref, start.cwd) if ref else None
        self._mirroring = Mirroring(host, run=self._run)
        self._fetched = Fetched()
        self._id = str(uuid.uuid4())

    def begin(self) -> Fetched:
        """Restore, and start to mirror. A store that can't be read is an error, never "none"."""
        start = self._start
        request = Request(self._host.locator(rules=start.rules), start.cwd, force=start.force)
        if not self._run:
            self._fetched = self._restore_as_asked(request)
        elif restored := self._run.start(request, fresh=start.fresh):
            self._fetched = Fetched(restored.id, restored.transcript, [restored])
        self._id = self._fetched.id or self._id
        self._mirroring.start()
        return self._fetched

    def tell(self, lines: Sequence[str]) -> None:
        """Have an interactive Claude show these lines, which its screen would hide."""
        if self._claude and self._claude.is_interactive(in_terminal=self._start.in_terminal):
            notices.leave(self._host.settings, self._start.cwd, lines)

    def arguments(self, hook: str) -> list[str]:
        """The command's. ``hook`` is the ``one_off_hook``."""
        given, fetched, settings = self._claude, self._fetched, self._host.settings
        if given is None:
            return [self._program, *self._command[1:]]
        if given.is_interactive(in_terminal=self._start.in_terminal):
            notices.leave(settings, self._start.cwd, [*fetched.news, *fetched.all_warnings])
        transcript = Path(fetched.transcript) if fetched.id else None
        own = command_line.note_arguments(settings, hook, transcript, self._start.cwd, given)
        if not given.chooser:
            own += ["--resume" if fetched.id else "--session-id", self._id]
        return [self._program, *own, *given.rest]

    def environment(self) -> dict[str, str]:
        env = command_line.child_environment(self._host.settings) | {MIRRORED: "1"}
        if self._fetched.id or not (self._claude and self._claude.chooser):
            env["SESSYNC_SESSION_ID"] = self._id
            env["SESSYNC_RESUMED"] = "1" if self._fetched.id else "0"
        return env

    def finish(self, seconds: float) -> Finished:
        """The ref goes to the new id if the command used it, or else follows the command's work."""
        is_new = self._run and not self._fetched.id
        named = self._id if is_new and self._has_conversation() else None
        return self._mirroring.stop(seconds, named, follow_activity=True)

    def _has_conversation(self) -> bool:
        """A ref left on a stub, which ``claude`` can't resume, would fail every later run."""
        claude = self._host.claude
        for copy in claude.copies_of(self._id):
            with contextlib.suppress(OSError), claude.path(copy).open("rb") as file:
                return any(entry.is_message for entry in read_entries(file))
        return False

    def _restore_as_asked(self, request: Request) -> Fetched:
        host, cwd, given = self._host, self._start.cwd, self._claude
        host.recheck_store()
        wanted = given.wanted(cwd, in_terminal=self._start.in_terminal) if given else None
        if not given or not wanted or given.chooser not in (None, "--resume"):
            return Fetched()
        # With both options, `--continue` is not passed on.
        wanted = replace(wanted, continues=not given.chooser)
        if wanted.continues:
            self._send_local_work()
        # A runner may give each job a new checkout.
        interactive, may_move = wanted.interactive, not wanted.interactive
        chooser = Chooser(host, cwd, request.locator, interactive=interactive, may_move=may_move)
        with contextlib.suppress(NoSuchSessionError):
            return fetch(host, wanted, request, chooser)
        return Fetched()

    def _send_local_work(self) -> None:
        """The latest session may be one that only this host has."""
        folder = describe(self._host.settings, self._start.cwd).folder
        sent = flush(self._host, lambda: pending(self._host, [folder]), with_code=False)
        sent.raise_failure("sent")
