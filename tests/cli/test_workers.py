"""A large ``sync`` or ``restore --all``, which is shared among forked workers."""

import contextlib
import json
import os
import re
import signal
import subprocess

import psutil
import pytest

from sessync.sync.local.host import Host
from sessync.sync.local.spread import workers_for
from tests.support.desk import Session, settings_of
from tests.support.terminal import Terminal
from tests.support.wait import wait_until

MANY = 32
pytestmark = pytest.mark.skipif(not workers_for(MANY), reason="It takes Linux and two cores.")


def many_sessions(machine):
    settings, projects = settings_of(machine), [machine.project(f"src/{n}") for n in "ab"]
    return [Session(settings, projects[n % 2]).say(f"number {n}") for n in range(MANY)]


def ids(done):
    return sorted(item["id"] for item in json.loads(done.stdout))


def files(machine):
    """The transcripts by name, without what differs between homes."""
    home = str(machine.home).encode()
    return {path.name: path.read_bytes().replace(home, b"") for path in machine.transcripts()}


@contextlib.contextmanager
def held_up(machine, session):
    """A command can't finish while this holds the session's lock."""
    with contextlib.closing(Host(settings_of(machine))) as host, host.db.locked(session.id):
        yield


@contextlib.contextmanager
def at_work(machine, *args):
    """Gives the command's process, and its workers once they have all been forked."""
    command = (machine.scripts / "sessync", *args)
    with machine.popen(*command, stderr=subprocess.PIPE, text=True) as process:

        def workers():
            children = psutil.Process(process.pid).children()
            with contextlib.suppress(psutil.NoSuchProcess):
                forks = [child for child in children if child.name() == "sessync"]
                return len(forks) == 2 and all(f.num_threads() > 1 for f in forks) and forks

        try:
            yield process, wait_until(workers, what="two workers")
        finally:
            process.kill()


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def a(machines, bucket):
    return machines(store=bucket)


@pytest.fixture
def b(machines, bucket):
    return machines(store=bucket)


def test_workers_store_and_restore_what_one_process_does(machines, bucket, a, b):
    alone, wanted = machines(store=bucket), sorted(session.id for session in many_sessions(a))

    assert ids(a.sessync("sync", "--json")) == wanted
    assert a.sessync("sync").stderr == "Up to date.\n"
    assert len(bucket.names("meta/")) == 1
    a.sessync("check")

    assert ids(b.sessync("restore", "--all", "--json")) == wanted
    assert b.sessync("sync").stderr == "Up to date.\n"
    one_core = ("taskset", "-c", min(os.sched_getaffinity(0)))
    alone.run(*one_core, alone.scripts / "sessync", "restore", "--all")
    assert files(b) == files(alone) == files(a)


def test_a_worker_s_failure_is_reported_with_its_status_and_holds_up_no_other(bucket, a, b):
    broken, *sound = many_sessions(a)
    a.sessync("sync")
    for name in bucket.names(f"sessions/{broken.id}/"):
        if data := bucket.read(name):
            bucket.write(name, data[:-9])

    done = b.sessync("restore", "--all", check=False)

    assert done.returncode == 6
    assert "Traceback" not in done.stderr
    assert set(files(b)) == {session.path.name for session in sound}
    assert broken.id in b.sessync("status", check=False).stdout


def test_a_worker_s_log_reaches_stderr(a):
    sessions = many_sessions(a)

    done = a.sessync("sync", env={"SESSYNC_LOG_LEVEL": "debug"})

    mirrored = [line for line in done.stderr.splitlines() if "mirrored" in line]
    assert all(any(session.id in line for line in mirrored) for session in sessions)


def test_a_killed_worker_fails_the_command_and_the_next_one_finishes(a, b):
    sessions = many_sessions(a)
    with held_up(a, sessions[0]), at_work(a, "sync") as (process, workers):
        for worker in workers:
            worker.kill()
        said = process.communicate(timeout=60)[1]

    assert process.returncode == 1
    assert "processes was killed" in said
    assert "Traceback" not in said
    a.sessync("sync")
    b.sessync("restore", "--all")
    assert files(b) == files(a)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_workers_end_with_their_command(a, b, number):
    sessions = many_sessions(a)
    a.sessync("sync")
    with held_up(b, sessions[0]), at_work(b, "restore", "--all") as (process, workers):
        process.send_signal(number)
        said = process.communicate(timeout=60)[1]
        wait_until(lambda: all(map(has_ended, workers)), what="the workers to end")

    assert process.returncode != 0
    assert "Traceback" not in said
    b.sessync("restore", "--all")
    assert files(b) == files(a)


def test_a_terminal_shows_the_workers_progress_and_takes_ctrl_c(a):
    sessions = [session.say("word " * 40_000) for session in many_sessions(a)]
    with held_up(a, sessions[0]), Terminal(a, "sessync", "sync") as terminal:
        terminal.wait_for("Uploading")
        terminal.wait_until(lambda: re.search(r"[1-9]\.\d/", terminal.screen), "some progress")
        terminal.press("C-c")

        assert terminal.wait_for_exit() == 1
        assert "Traceback" not in terminal.screen


LIMITED = """
import os, sys, threading
from sessync.cli.main import main

def no_fork():
    raise BlockingIOError

def few_threads(thread, start=threading.Thread.start, parent=os.getpid()):
    if os.getpid() != parent and threading.active_count() > 2:
        raise RuntimeError("can't start new thread")
    start(thread)

if sys.argv.pop() == "forks":
    os.fork = no_fork
threading.Thread.start = few_threads
main()
"""


@pytest.mark.parametrize("lacking", ["forks", "threads"])
def test_one_process_does_the_work_where_workers_cannot_start(a, b, lacking):
    many_sessions(a)

    a.sdk(LIMITED, "sync", lacking)

    b.sessync("restore", "--all")
    assert files(b) == files(a)


def test_a_relayed_function_that_fails_leaves_later_calls_their_own_results(machines):
    printed = machines().sdk(
        """
        from sessync.system.workers import Workers

        def log(number):
            if number == 0:
                raise OSError("stderr is full")

        workers = Workers(lambda number: relayed(number) or number)
        relayed = workers.relayed(log)
        workers.start(1, 1, lambda: None)
        try:
            workers.call(0)
        except OSError as error:
            print(error)
        print(workers.call(1))
        workers.close()
        """
    )

    assert printed == "stderr is full\n1\n"
