"""These tests run many commands, so each is forked from a Python that has imported sessync."""

import contextlib
import functools
import json
import subprocess
import textwrap
from pathlib import Path

import pytest

from tests.support.machine import SCRIPTS, Machine


@pytest.fixture(scope="session")
def quick(release, tmp_path_factory):
    """Return a function that makes a machine's ``sessync`` and ``sdk`` quick, in either version."""

    def sessync(machine, *args, code="", cwd=None, env=None, check=True):
        call = {
            "argv": [str(machine.scripts / "sessync"), *map(str, args)],
            "code": textwrap.dedent(code),
            "cwd": str(cwd or machine.home),
            "env": machine.environment(env),
        }
        server = servers[machine.scripts]
        print(json.dumps(call), file=server.stdin, flush=True)
        done = subprocess.CompletedProcess(call["argv"], *json.loads(server.stdout.readline()))
        assert done.returncode == 0 or not check, done
        return done

    def sdk(machine, script, *args, **options):
        return sessync(machine, *args, code=script, **options).stdout

    def quick(machine):
        machine.sdk = functools.partial(sdk, machine)
        machine.sessync = functools.partial(sessync, machine)
        return machine

    with contextlib.ExitStack() as stack:
        servers, script = {}, Path(__file__).with_name("fork_server.py")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        for scripts in (release, SCRIPTS):
            host = Machine(tmp_path_factory.mktemp("forks")).install(scripts)
            servers[scripts] = stack.enter_context(host.popen(host.python, script, **pipes))
        yield quick
