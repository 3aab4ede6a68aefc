"""Drive a full-screen program, such as the interactive Claude CLI, in a private tmux server."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from tests.support.programs import require_program
from tests.support.wait import wait_until

_SECONDS = 90
_INPUT = "❯"


class Terminal:
    """One command of a machine, on a screen of its own. Leaving the block closes the window."""

    def __init__(self, machine, *command, cwd=None, env=None):
        # The folder is not the test's, since a socket's path must be short.
        self._folder = tempfile.TemporaryDirectory(prefix="tmux-")
        self._tmux = [require_program("tmux"), "-S", f"{self._folder.name}/s", "-f", os.devnull]
        variables = machine.environment({"TERM": "xterm-256color", **(env or {})})
        line = shlex.join(["env", "-i", *map("=".join, variables.items()), *map(str, command)])
        size, place = ("-x", "200", "-y", "60"), ("-c", str(cwd or machine.home))
        # tmux may miss its child's status, so a shell notes it. It then keeps the screen.
        self._status = Path(self._folder.name, "status")
        script = f"trap : INT; {line}; echo $? > {shlex.quote(str(self._status))}; exec sleep 600"
        self._call("new-session", "-d", *size, *place, "/bin/sh", "-c", script)
        self._group = int(self._call("display", "-p", "#{pane_pid}"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._group, signal.SIGKILL)  # The server ends with its only window.
        self._folder.cleanup()

    @property
    def screen(self):
        """Its text as one line, so that a phrase is found wherever it was wrapped."""
        return " ".join(self.lines.split())

    @property
    def lines(self):
        return self._call("capture-pane", "-p", "-J")

    @property
    def status(self):
        """The command's exit status, or ``None`` while it runs."""
        text = self._status.read_text() if self._status.exists() else ""
        return int(text) if text else None

    def wait_for(self, text):
        self.wait_until(lambda: text in self.screen, repr(text))

    def wait_until(self, condition, what):
        return wait_until(condition, _SECONDS, what=lambda: f"{what} on:\n{self.lines.rstrip()}")

    def wait_for_exit(self):
        self.wait_until(lambda: self.status is not None, "the end")
        return self.status

    def press(self, *keys):
        self._call("send-keys", *keys)

    def enter(self, text):
        self.press("-l", "--", text)
        self.press("Enter")

    def _call(self, *args):
        env = {"PATH": os.defpath, "LANG": "C.UTF-8"}
        done = subprocess.run([*self._tmux, *args], env=env, capture_output=True, check=True)
        return done.stdout.decode(errors="replace")


class Window(Terminal):
    """The interactive CLI, or a command that starts it, once it waits for input."""

    def __init__(self, machine, *command, cwd, env=None):
        require_loopback_alone()
        open_claude_in(machine, cwd)
        super().__init__(machine, *(command or ["claude"]), cwd=cwd, env=env)

    def __enter__(self):
        try:
            self.wait_until(lambda: self.typed is not None, "the input box")
        except BaseException:
            self.__exit__()
            raise
        return self

    @property
    def typed(self):
        """What the input box holds. It is the last line that has the sign, under a rule."""
        lines = self.lines.splitlines()
        boxes = [
            line.removeprefix(_INPUT).strip()
            for above, line in pairwise(lines)
            if line.startswith(_INPUT) and above.startswith("─")
        ]
        return boxes[-1] if boxes else None

    def enter(self, text):
        """Enter follows only once the text shows, or the CLI takes it for part of a paste."""
        self.press("-l", "--", text)
        self.wait_until(lambda: (self.typed or "").startswith(text), f"{text!r} in the input box")
        self.press("Enter")

    def clear(self):
        self.press("C-u")

    def close(self):
        self.enter("/exit")
        assert self.wait_for_exit() == 0


def open_claude_in(machine, cwd):
    """Leave what the CLI leaves once a person has answered its first dialogs in that folder."""
    path = Path(machine.env.get("CLAUDE_CONFIG_DIR") or machine.home) / ".claude.json"
    state = json.loads(path.read_text()) if path.exists() else {}
    state.update(hasCompletedOnboarding=True, theme="dark")
    state["customApiKeyResponses"] = {"approved": [machine.env["ANTHROPIC_API_KEY"][-20:]]}
    state.setdefault("projects", {}).setdefault(str(cwd), {})["hasTrustDialogAccepted"] = True
    path.write_text(json.dumps(state))


def require_loopback_alone():
    """The interactive CLI tries the network, whatever it is told."""
    others = [name for name, link in psutil.net_if_stats().items() if link.isup and name != "lo"]
    if others:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("The interactive CLI runs only where loopback alone exists, as in `.ci/run`.")
