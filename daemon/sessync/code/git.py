"""Run git so that it starts no hook, monitor or clean-up, and never prompts."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Self

import msgspec
from msgspec.structs import replace

from sessync.code.errors import GitError, NoCheckoutError, TooMuchOutputError
from sessync.text import plain

_TIMEOUT_SECONDS = 600
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "",
    "core.splitIndex": "false",  # Else writing a copy of the index would write into .git.
    "core.protectNTFS": "true",
    "core.protectHFS": "true",
    "core.safecrlf": "false",
    "core.ignoreStat": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "submodule.recurse": "false",
}
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
# Git's other variables would point it at another repository, as they do inside a git hook.
_USERS_VARIABLES = (
    "GIT_ALLOW_PROTOCOL",
    "GIT_ATTR_NOSYSTEM",
    "GIT_CEILING_DIRECTORIES",
    "GIT_COMMITTER_",
    "GIT_CONFIG_",
    "GIT_DISCOVERY_",
    "GIT_EXEC_PATH",
    "GIT_HTTP_",
    "GIT_LFS_",
    "GIT_PROXY_",
    "GIT_SSH",
    "GIT_SSL_",
)


class Git(msgspec.Struct, frozen=True):
    """A way to run git. Unless it is ``online``, even a partial clone reaches no remote."""

    cwd: Path
    variables: Mapping[str, str] = msgspec.field(default_factory=dict)
    settings: Mapping[str, str] = msgspec.field(default_factory=dict)
    online: bool = False

    def with_variables(self, **variables: str | Path) -> Self:
        added = {name: str(value) for name, value in variables.items()}
        return replace(self, variables={**self.variables, **added})

    def with_settings(self, settings: Mapping[str, str]) -> Self:
        return replace(self, settings={**self.settings, **settings})

    def with_index(self, index: Path) -> Self:
        return self.with_variables(GIT_INDEX_FILE=index)

    def going_online(self) -> Self:
        return replace(self, online=True)

    def text(self, *arguments: str | Path, stdin: bytes = b"", may_fail: bool = False) -> str:
        """Git's output without its last newline. With ``may_fail``, status 1 is no error."""
        return os.fsdecode(self.run(*arguments, stdin=stdin, may_fail=may_fail)).removesuffix("\n")

    def run(
        self,
        *arguments: str | Path,
        stdin: bytes | IO[bytes] = b"",
        stdout: IO[bytes] | None = None,
        max_bytes: int | None = None,
        may_fail: bool = False,
    ) -> bytes:
        """Git's output, unless it goes to the file ``stdout``."""
        with contextlib.ExitStack() as stack:
            if isinstance(stdin, bytes):
                data, stdin = stdin, stack.enter_context(tempfile.TemporaryFile())
                stdin.write(data)
                stdin.seek(0)
            stderr = stack.enter_context(tempfile.TemporaryFile())
            process = stack.enter_context(self._start(arguments, stdin, stdout, stderr))
            timer = threading.Timer(_TIMEOUT_SECONDS, _stop, [process])
            timer.daemon = True
            stack.callback(_stop, process)
            stack.callback(timer.cancel)
            timer.start()
            wanted = -1 if max_bytes is None else max_bytes + 1
            output = process.stdout.read(wanted) if process.stdout else b""
            if len(output) == wanted:
                raise TooMuchOutputError(f"git {arguments[0]} printed over {max_bytes} bytes.")
            if process.wait() not in ((0, 1) if may_fail else (0,)):
                stderr.seek(0)
                complaint = _complaint(stderr.read(1 << 16), process.returncode)
                raise GitError(f"git {arguments[0]} failed: {complaint}")
            return output

    def _start(
        self,
        arguments: tuple[str | Path, ...],
        stdin: IO[bytes],
        stdout: IO[bytes] | None,
        stderr: IO[bytes],
    ) -> subprocess.Popen[bytes]:
        settings = {**_SETTINGS, **self.settings}
        options = [word for key in settings for word in ("-c", f"{key}={settings[key]}")]
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(_USERS_VARIABLES)
        }
        offline = {} if self.online else _OFFLINE
        try:
            return subprocess.Popen(
                ["git", "-C", self.cwd, *options, *arguments],
                env={**inherited, **_ENVIRONMENT, **offline, **self.variables},
                stdin=stdin,
                stdout=stdout or subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,  # With no terminal, ssh can't ask for a passphrase.
            )
        except FileNotFoundError:
            raise NoCheckoutError("git isn't on PATH. Install it to carry code.") from None


def _stop(process: subprocess.Popen[bytes]) -> None:
    """On this signal git removes its locks."""
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)


def _complaint(stderr: bytes, status: int) -> str:
    lines = stderr.decode(errors="replace").strip().splitlines()
    errors = [line.split(": ", 1)[1] for line in lines if line.startswith(("fatal: ", "error: "))]
    return plain("; ".join(errors[:2] or lines[-1:]))[:400] or f"status {status}"
