"""Run the ``sessync`` script, or Python code, many times, and pay for the imports once.

Each line on stdin is a call, as JSON. Each runs in a fork, and is answered with a line on stdout.
"""

import contextlib
import importlib
import json
import os
import pkgutil
import signal
import sys
import tempfile
import traceback
from importlib import metadata

import sessync.cli

(SCRIPT,) = metadata.distribution("sessync").entry_points.select(name="sessync")


def become(call, streams):
    status = 1
    signal.alarm(120)  # A command that hangs fails its test.
    try:
        for descriptor, stream in enumerate(streams):
            os.dup2(stream.fileno(), descriptor)
        os.chdir(call["cwd"])
        os.environ.clear()
        os.environ.update(call["env"])
        sys.argv = call["argv"]
        if call["code"]:
            exec(call["code"], {"__name__": "__main__"})
        else:
            SCRIPT.load()()
        status = 0
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


def run(call):
    if "sessync.sdk" in call["code"]:
        importlib.import_module("claude_agent_sdk")  # It takes longer than all the rest.
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3)]
        if (pid := os.fork()) == 0:
            become(call, streams)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        for stream in streams:
            stream.seek(0)
        return [status, *(stream.read() for stream in streams[1:])]


for module in pkgutil.iter_modules(sessync.cli.__path__, "sessync.cli."):
    importlib.import_module(module.name)
for library in ("structlog", "yaml"):
    importlib.import_module(library)
for line in sys.stdin:
    print(json.dumps(run(json.loads(line))), flush=True)
