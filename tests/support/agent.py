"""Scripts that stand in for Claude Code as the command of ``sessync run``."""

import subprocess
import sys

from tests.support.programs import REPO

AGENT = f"""
import os, pathlib, sys
sys.path.insert(0, {str(REPO)!r})
from tests.support.workload import Conversation
talk = Conversation(os.getcwd(), seed=os.getpid() % 100_000)
talk.id = os.environ["SESSYNC_SESSION_ID"]
path = talk.path(pathlib.Path.home() / ".claude")
path.parent.mkdir(parents=True, exist_ok=True)
def say(prompt):
    with path.open("ab") as file:
        file.write(talk.exchange(prompt))
"""
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def agent(script):
    """A command that works in the session that ``run`` names."""
    return "--", sys.executable, "-u", "-c", AGENT + script


def started(machine, *args):
    """``run``, once its child has printed a line. That line is returned too."""
    process = machine.popen(machine.scripts / "sessync", "run", *args, text=True, **PIPES)
    return process, process.stdout.readline().strip()
