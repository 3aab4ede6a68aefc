"""``run`` and the whole of its command: signals, background processes and terminals."""

import contextlib
import os
import pty
import select
import shlex
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from tests.support.agent import PIPES, agent
from tests.support.machine import TOOLS
from tests.support.programs import require_program
from tests.support.wait import wait_until

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's process model")

# Its last words come only once its shell has ended, so a flush that doesn't wait misses them.
SLOW_TO_END = """
import signal, time
shell = os.getppid()
stops = [signal.SIGTERM, signal.SIGHUP, signal.SIGINT]
signal.pthread_sigmask(signal.SIG_BLOCK, stops)
say("working"); print(os.getpid())
heard = signal.sigwait(stops)
while os.getppid() == shell:
    time.sleep(0.01)
say(f"last words after {heard.name}")
"""
STUBBORN = "trap '' TERM HUP; echo $$; exec sleep 600"
WITH_OWN_TERMINAL = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"


def shell_words(script):
    return shlex.join(agent(script)[1:])


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_all_is_stored(machines, writer, text):
    reader = machines()
    session = reader.sessync("restore", "--ref=r").stdout.strip()
    stored, written = (host.transcript(session).read_text() for host in (reader, writer))
    assert text in stored
    assert stored.count("\n") == written.count("\n")


class Running:
    """A process under test. What it starts is ended with the test, once ``watch`` has seen it."""

    def __init__(self, process):
        self.process, self._watched = process, [psutil.Process(process.pid)]

    def watch(self, pid=None):
        """Return a process by its pid, or else the one whose pid the command prints next."""
        self._watched.append(psutil.Process(pid or int(self.process.stdout.readline())))
        return self._watched[-1]

    def status_after(self, number):
        self.process.send_signal(number)
        return self.process.wait(60)

    def end(self):
        """End all that is left, and return what was written to stderr."""
        for process in self._watched:
            with contextlib.suppress(psutil.NoSuchProcess):
                for each in [process, *process.children(recursive=True)]:
                    each.kill()
        self.process.wait()
        return self.process.stderr and self.process.stderr.read()


@pytest.fixture
def start():
    """Start a command on a machine, away from any terminal that the tests run in."""
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) is signal.SIG_IGN:  # As under nohup. It would be inherited.
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: None))

        def start(machine, *command, **options):
            options = options or {"text": True, "start_new_session": True, **PIPES}
            running = Running(stack.enter_context(machine.popen(*command, **options)))
            stack.callback(running.end)
            return running

        yield start


def run(script, *options):
    return "sessync", "run", "--ref=r", *options, "--", "sh", "-c", script


@on_linux
def test_a_signal_that_lands_in_another_thread_is_passed_on(machines, start):
    job = start(machines(), *run("echo $$; exec sleep 600"))
    job.watch()
    threads = [thread.id for thread in psutil.Process(job.process.pid).threads()]
    # Linux takes a thread's id for its process's, and prefers that thread.
    os.kill(next(thread for thread in threads if thread != job.process.pid), signal.SIGUSR1)
    assert job.process.wait(30) == 128 + signal.SIGUSR1


def test_sigterm_stops_a_shells_claude_before_the_last_flush(machines, model, start):
    model.rules["SLOW"] = [{"tool": "Bash", "input": {"command": "echo $$ > pid; sleep 600"}}]
    a = machines()
    job = start(a, *run(f"claude -p SLOW {shlex.join(TOOLS)} </dev/null; echo after"))
    pid = a.home / "pid"
    job.watch(int(wait_until(lambda: pid.exists() and pid.read_text(), 120)))
    command = [job.watch(each.pid) for each in psutil.Process(job.process.pid).children(True)]

    assert job.status_after(signal.SIGTERM) == 128 + signal.SIGTERM
    assert [each for each in command if not has_ended(each)] == []
    assert "after" not in job.process.stdout.read()
    assert_all_is_stored(machines, a, "SLOW")


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT], ids=lambda number: number.name)
def test_other_signals_stop_all_but_daemons(machines, start, number):
    a = machines()
    daemon = f"{sys.executable} -c 'import os, signal; os.setsid(); print(os.getpid(), flush=True)"
    script = f"{daemon}; signal.pause()' & read go; {shell_words(SLOW_TO_END)} & wait"
    job = start(a, *run(script))
    daemon = job.watch()
    print(file=job.process.stdin, flush=True)
    writer = job.watch()

    assert job.status_after(number) == 128 + number
    assert (has_ended(writer), has_ended(daemon)) == (True, False)
    assert_all_is_stored(machines, a, f"last words after {number.name}")


def test_a_shell_that_traps_sigterm_is_not_left_waiting_for_its_child(machines, start):
    job = start(machines(), *run("trap 'exit 9' TERM; sh -c 'echo $$; exec sleep 600'"))
    job.watch().suspend()
    assert job.status_after(signal.SIGTERM) == 9


@on_linux
def test_sigterm_ends_stubborn_orphans_and_nothing_that_is_not_the_commands(machines, start):
    orphan = f"(env -i setsid sh -c {shlex.quote(STUBBORN)} &); exec sleep 600"
    # The neighbour becomes a child of sessync, in its process group.
    entry = f"sleep 600 & echo $!; exec {shlex.join(run(orphan, '--flush-deadline=6'))}"
    job = start(machines(), "sh", "-c", entry)
    neighbour, orphan = job.watch(), job.watch()

    assert job.status_after(signal.SIGTERM) == 128 + signal.SIGTERM
    assert (has_ended(orphan), has_ended(neighbour)) == (True, False)
    assert f"SIGKILL to sleep (pid {orphan.pid})" in job.end()


def test_without_a_keeper_orphans_are_known_by_their_environment(machines, start):
    """That is how they are always known on macOS."""
    a = machines()
    job = start(a, *run("(sleep 600 & echo $!); echo $PPID; echo $$; exec sleep 600"))
    orphan, keeper, first = job.watch(), job.watch(), job.watch()
    stranger = start(a, "sleep", "600", env={"SESSYNC_RUNS": "another"})
    keeper.kill()

    assert job.process.wait(60) == 128 + signal.SIGKILL
    assert (has_ended(orphan), has_ended(first), stranger.process.poll()) == (True, True, None)


def test_what_a_background_job_writes_as_it_ends_is_stored(machines):
    a = machines()
    late = (
        "import time\nfirst = os.getpid()\nif os.fork(): os._exit(0)\n"
        "while os.getppid() == first: time.sleep(0.01)\nsay('late')"
    )
    assert "left" not in a.sessync("run", "--ref=r", *agent(late)).stderr
    assert_all_is_stored(machines, a, "late")


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [("claude", 4, "left Claude Code running: claude"), ("server", 0, "warning: The command left")],
)
def test_what_a_command_leaves_running_is_named_and_left_alone(
    machines, start, name, status, message
):
    a = machines()
    (a.home / name).symlink_to(require_program("sleep"))
    job = start(a, *run(f"./{name} 600 & echo $!", "--flush-deadline=5"))
    left = job.watch()

    assert (job.process.wait(60), has_ended(left)) == (status, False)
    said = job.end()
    assert message in said
    assert f"(pid {left.pid})" in said


@pytest.fixture
def as_pid_1():
    command = (require_program("unshare"), "--map-root-user", "--pid", "--fork", "--mount-proc")
    if subprocess.run([*command, "true"], check=False).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No pid namespace can be made.")
    return command


@on_linux
def test_as_pid_1_it_reaps_orphans_and_stops_the_command(machines, start, as_pid_1):
    a = machines()
    job = start(a, *as_pid_1, *run(f"(true &); {shell_words(SLOW_TO_END)}; echo after"))
    job.process.stdout.readline()
    (pid_1,) = psutil.Process(job.process.pid).children()
    wait_until(lambda: not any(map(has_ended, pid_1.children(recursive=True))))
    pid_1.terminate()

    assert job.process.wait(60) == 128 + signal.SIGTERM
    assert_all_is_stored(machines, a, "last words after SIGTERM")


@on_linux
@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 1)])
def test_a_signal_ends_a_restore_that_hangs(machines, start, as_pid_1, number, status):
    """Pid 1 is the hard case: it gets no signal that it has no handler for."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        a = machines(store="s3://bucket/prefix", env={"AWS_ENDPOINT_URL": endpoint})
        job = start(a, *as_pid_1, *run("echo ran"))
        with silent.accept()[0]:
            psutil.Process(job.process.pid).children()[0].send_signal(number)
            assert job.process.wait(20) == status
    assert job.process.stdout.read() == ""
    assert "the command didn't run" in job.end()


class Screen:
    def __init__(self, keyboard):
        self._keyboard, self._unread = keyboard, b""

    def press(self, keys):
        self._keyboard.write(keys.encode())

    def read_to(self, text):
        """Return what is shown up to this text."""
        while text.encode() not in self._unread:
            assert select.select([self._keyboard], [], [], 60)[0], f"No {text!r}: {self._unread}"
            self._unread += self._keyboard.read(4096)
        before, _, self._unread = self._unread.partition(text.encode())
        return before.decode()


@pytest.fixture
def shell(start):
    """Open an interactive shell on a machine. Returns it, its ``Screen`` and the terminal."""
    keyboard, terminal = pty.openpty()
    with open(keyboard, "r+b", 0) as keys, open(terminal, "rb", 0):

        def shell(machine):
            bash = (require_program("bash"), "--norc", "--noediting")
            command = (sys.executable, "-c", WITH_OWN_TERMINAL, *bash)
            return start(machine, *command, stdin=terminal), Screen(keys), keys

        yield shell


def test_ctrl_z_fg_and_ctrl_c_work_through_a_shell(machines, shell):
    a = machines()
    echo = "print('ready'); print('got', input())\n"
    (a.home / "job").write_text(f"{shell_words(echo + SLOW_TO_END)} </dev/tty & wait")
    bash, screen, _ = shell(a)
    screen.press("sessync run --ref=r -- sh job\n")
    screen.read_to("ready")
    job = [bash.watch(each.pid) for each in psutil.Process(bash.process.pid).children(True)]

    screen.press("\x1a")
    screen.read_to("Stopped")
    wait_until(lambda: job[-1].status() == psutil.STATUS_STOPPED)
    screen.press("fg; echo status=$?.\n")
    wait_until(lambda: job[-1].status() != psutil.STATUS_STOPPED)
    screen.press("typed\n")
    screen.read_to(f"got typed\r\n{job[-1].pid}")
    screen.press("\x03")
    screen.read_to("status=130.")

    assert has_ended(job[-1])
    assert_all_is_stored(machines, a, "last words after SIGINT")


def test_closing_the_terminal_still_flushes(machines, shell):
    a = machines()
    (a.home / "job").write_text(f"(trap '' HUP; exec sleep 600) & {shell_words(SLOW_TO_END)}; true")
    bash, screen, keyboard = shell(a)
    screen.press("sessync run --ref=r --flush-deadline=5 -- sh job\n")
    wait_until(a.transcripts)
    job = [bash.watch(each.pid) for each in psutil.Process(bash.process.pid).children(True)]
    keyboard.close()

    wait_until(lambda: all(map(has_ended, job)))
    assert_all_is_stored(machines, a, "last words after SIGHUP")
