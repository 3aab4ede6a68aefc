"""Stand-ins for ``systemctl`` and ``launchctl`` that run the daemon as its file says.

The daemon gets none of the caller's variables but ``HOME``, and file modes bind it, root or not.
As launchd is reported to, ``bootout`` returns early, and the next ``bootstrap`` fails with 5.
"""

import contextlib
import os
import plistlib
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path


@contextlib.contextmanager
def managed(machine):
    """Give a machine both commands, and end its service afterwards."""
    for name in ("systemctl", "launchctl"):
        command = shlex.join([sys.executable, "-IS", __file__])
        (machine.bin / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (machine.bin / name).chmod(0o755)
    try:
        yield machine
    finally:
        if pid := _running(machine.home):
            os.kill(pid, signal.SIGKILL)


def _running(home):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        pid = int((home / "service.pid").read_text())
        if Path(f"/proc/{pid}/cmdline").read_bytes():  # An ended process has none.
            return pid
    return None


def _start(home, argv, env):
    bound = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if not os.geteuid() else []
    with (home / "service.log").open("ab") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        env = {"HOME": str(home), "PATH": os.defpath, **env}
        process = subprocess.Popen([*bound, *argv], env=env, cwd="/", **streams)
    (home / "service.pid").write_text(str(process.pid))


def _start_unit(home, name):
    env = {}
    for line in (home / ".config/systemd/user" / name).read_text().splitlines():
        key, _, value = line.partition("=")
        if key == "ExecStart":
            argv = shlex.split(value)
        elif key == "Environment" or (key == "EnvironmentFile" and not value.startswith("-")):
            text = value if key == "Environment" else Path(value).read_text()
            env |= dict(word.split("=", 1) for word in shlex.split(text))
    _start(home, argv, env)


def main(home, *args):
    with (home / "calls").open("a") as calls:
        print(*args, file=calls)
    pid, leaving = _running(home), home / "service.leaving"
    match args:
        case ["--user", "is-active", _] | ["print", _]:
            print("state = running" if pid else "")
            return 0 if pid else 3
        case ["--user", "restart" | "disable" as verb, *_, name]:
            if pid:
                os.kill(pid, signal.SIGTERM)
            while _running(home):
                time.sleep(0.02)
            if verb == "restart":
                _start_unit(home, name)
        case ["bootout", _]:
            if not pid:
                return 3
            leaving.touch()
            os.kill(pid, signal.SIGTERM)
        case ["bootstrap", _, path]:
            if pid or leaving.exists():
                leaving.unlink(missing_ok=True)
                print("Bootstrap failed: 5: Input/output error", file=sys.stderr)
                return 5
            agent = plistlib.loads(Path(path).read_bytes())
            _start(home, agent["ProgramArguments"], agent["EnvironmentVariables"])
    return 0


if __name__ == "__main__":
    sys.exit(main(Path.home(), *sys.argv[1:]))
