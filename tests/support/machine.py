"""A pretend host: a scratch home, and real processes with an environment built from nothing."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

from tests.support.programs import claude_cli, find_program
from tests.support.s3 import ACCESS_KEY, SECRET_KEY
from tests.support.wait import wait_until

SCRIPTS = Path(sysconfig.get_path("scripts"))
NOWHERE = "http://127.0.0.1:1"
DUMMY_ENV = {
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_EC2_METADATA_DISABLED": "true",
    "ANTHROPIC_API_KEY": "dummy",
    "ANTHROPIC_BASE_URL": NOWHERE,
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
}
TOOLS = ("--allowedTools", "Bash,Read,Edit,Write,Agent", "--permission-mode", "acceptEdits")
"""Pass these to ``Machine.claude`` to let the mock's tool calls run."""


@dataclass(frozen=True)
class Daemon:
    process: subprocess.Popen
    log_file: Path

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def wait_for(self, event):
        """Wait until the log holds these words. Fail at once if the daemon exits without them."""

        def logged():
            exited = self.process.poll() is not None
            found = re.search(rf"(?<!\w){re.escape(event)}(?!\w)", self.log)
            assert found or not exited, f"The daemon exited {self.process.returncode}:\n{self.log}"
            return found

        wait_until(logged, what=lambda: f"{event!r} in:\n{self.log}")

    def stop(self, sig=signal.SIGTERM, timeout=40):
        """Return the exit status."""
        self.process.send_signal(sig)
        try:
            return self.process.wait(timeout)
        finally:
            self.process.kill()
            self.process.wait()


class Machine:
    """``env`` may be changed freely. In any ``env`` argument, None unsets a variable."""

    def __init__(self, root: Path, name="a", *, model=None, env=None):
        self.name, self.root = name, root.resolve()
        self.home = self.root / "home" / name
        self.bin = self.root / "bin"
        for folder in (self.home, self.bin, self.root / "tmp"):
            folder.mkdir(parents=True)
        (self.bin / "claude").symlink_to(claude_cli())
        self.scripts = SCRIPTS
        git = Path(find_program("git") or "/usr/bin/git").parent
        self.env = {
            **DUMMY_ENV,
            "HOME": str(self.home),
            "TMPDIR": str(self.root / "tmp"),
            "PATH": os.pathsep.join(map(str, (self.bin, SCRIPTS, git, os.defpath))),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "SESSYNC_HOST": name,
            "ANTHROPIC_BASE_URL": model.url if model else NOWHERE,
            **(env or {}),
        }

    def install(self, scripts=SCRIPTS):
        """Take ``sessync`` and Python from another environment, or from this checkout's again.

        The home stays as it is, as in an upgrade. Returns the machine.
        """
        folders = self.env["PATH"].split(os.pathsep)
        folders = [str(scripts) if folder == str(self.scripts) else folder for folder in folders]
        self.env["PATH"], self.scripts = os.pathsep.join(folders), scripts
        return self

    @property
    def python(self):
        return sys.executable if self.scripts == SCRIPTS else self.scripts / "python"

    @property
    def claude_dir(self):
        return Path(self.env.get("CLAUDE_CONFIG_DIR") or self.home / ".claude")

    def project(self, relpath="src/app", git_remote=None):
        """Make a directory under the home. With a remote, it is a repository with one commit."""
        path = self.home / relpath
        path.mkdir(parents=True, exist_ok=True)
        if git_remote:
            self.git("init", "--initial-branch=main", cwd=path)
            self.git("remote", "add", "origin", git_remote, cwd=path)
            self.git("commit", "--allow-empty", "--message=Start", cwd=path)
        return path

    def git(self, *args, cwd):
        """Identity and dates are fixed, so the same steps give the same commit on any machine."""
        fixed = {"NAME": "Dev", "EMAIL": "dev@example.com", "DATE": "2026-01-01T00:00:00Z"}
        env = {f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in fixed.items()}
        return self.run("git", *args, cwd=cwd, env=env).stdout.strip()

    def run(self, *command, cwd=None, check=True, input=None, env=None, timeout=120):
        done = subprocess.run(
            [str(part) for part in command],
            cwd=cwd or self.home,
            env=self.environment(env),
            input=input or "",
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
            check=False,
        )
        failure = f"{done.args} exited {done.returncode}:\n{done.stdout}\n{done.stderr}"
        assert done.returncode == 0 or not check, failure
        return done

    def popen(self, *command, cwd=None, env=None, **options):
        """Start a process that the caller must end."""
        options.setdefault("stdin", subprocess.DEVNULL)
        command = [str(part) for part in command]
        return subprocess.Popen(command, cwd=cwd or self.home, env=self.environment(env), **options)

    def sessync(self, *args, **options):
        """Run the installed command. Takes the options of ``run``."""
        return self.run(self.scripts / "sessync", *args, **options)

    @contextlib.contextmanager
    def daemon(self, *args, cwd=None, env=None, ready=True, check=True):
        """Run ``sessync daemon`` for the block. If it still runs then, SIGTERM must give exit 0."""
        descriptor, log_file = tempfile.mkstemp(".log", "daemon-", self.root)
        with open(descriptor, "wb") as log:
            command = (self.scripts / "sessync", "daemon", *args)
            process = self.popen(*command, cwd=cwd, env=env, stdout=log, stderr=log)
        daemon = Daemon(process, Path(log_file))
        try:
            if ready:
                daemon.wait_for("ready")
            yield daemon
            if process.returncode is None:  # else the test ended it, and judges the status
                status = daemon.stop()
                assert status == 0 or not check, f"The daemon exited {status}:\n{daemon.log}"
        finally:
            process.kill()
            process.wait()

    def claude(self, prompt, *args, cwd=None, **options):
        """Run one turn of the real CLI, and return its result, which has ``session_id``."""
        command = (self.bin / "claude", "-p", prompt, "--output-format", "json", *args)
        return json.loads(self.run(*command, cwd=cwd, **options).stdout)

    def sdk(self, script, *args, **options):
        """Run Python code as a process on this machine, and return what it printed."""
        return self.run(self.python, "-c", textwrap.dedent(script), *args, **options).stdout

    def transcripts(self, session_id="*"):
        return sorted(self.claude_dir.glob(f"projects/*/{session_id}.jsonl"))

    def transcript(self, session_id):
        """The path of the session's one local copy."""
        found = self.transcripts(session_id)
        assert len(found) == 1, f"{self.name} has {len(found)} copies of {session_id}: {found}"
        return found[0]

    def environment(self, changes=None):
        # Without an endpoint, an s3:// store would mean AWS itself.
        merged = {"AWS_ENDPOINT_URL": NOWHERE, **self.env, **(changes or {})}
        return {name: str(value) for name, value in merged.items() if value is not None}
