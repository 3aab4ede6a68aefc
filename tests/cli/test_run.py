"""``run`` and the separate steps, as CI uses them."""

import json
import os
import pty
import shutil
import signal
import sys

import pytest

from sessync.backends.keys import Key
from tests.support.agent import agent, started
from tests.support.machine import SCRIPTS
from tests.support.scenes import fake_claude, files_under, heard, listed, start_session
from tests.support.wait import wait_until


def test_the_third_of_three_fresh_runners_hears_the_first_two(machines, bucket, model):
    ids, key = set(), {"SESSYNC_KEY": Key.generate().text}
    for number, own_flags in enumerate([[], ["--continue"], ["--settings", "{}"]]):
        runner = machines(store=bucket, env=key)
        claude = ("claude", "-p", f"push-{number}", "--output-format", "json", *own_flags)
        place = runner.project(f"builds/{number}/repo")
        done = runner.sessync("run", "--ref", "org/repo/pr-7", "--", *claude, cwd=place)
        ids.add(json.loads(done.stdout)["session_id"])
        assert heard(model).count("This session has moved") == number

    assert all(f"push-{number}" in heard(model) for number in range(3))
    assert [(card["id"], card["ref"]) for card in listed(runner)] == [(*ids, "org/repo/pr-7")]
    assert "org/repo/pr-7" in runner.sessync("list").stdout


@pytest.mark.parametrize("keeps_state", [True, False])
def test_a_reused_runner_gives_a_new_ref_nothing_of_the_last(
    machines, model, tmp_path, keeps_state
):
    runner, other = machines(), machines()
    place = runner.project()
    runner.sessync("run", "--ref", "pr-1", *agent("say('about-pr-1')"), cwd=place)
    memory = runner.transcripts()[0].with_name("memory")
    memory.mkdir(exist_ok=True)
    (memory / "MEMORY.md").write_text("about-pr-1\n")
    unsent = start_session(runner, "about-pr-1")
    if not keeps_state:
        shutil.rmtree(runner.home / ".local/state")

    runner.sessync("run", "--ref", "pr-2", "--", "claude", "-p", "second", "--continue", cwd=place)

    assert "about-pr-1" not in json.dumps(model.turns[-1])
    assert not (tmp_path / "store/sessions" / unsent.id).exists()
    other.sessync("restore", "--ref", "pr-2", cwd=other.project())
    restored = b"".join(files_under(other.claude_dir).values())
    assert b"second" in restored
    assert b"about-pr-1" not in restored


def test_the_last_write_is_flushed_and_the_streams_and_status_are_the_childs(machines):
    a, b = machines(), machines()
    script = "print(talk.id, os.environ['SESSYNC_RESUMED'], input()); say('last'); os._exit(7)"
    first = a.sessync("run", "--ref", "r", *agent(script), input="typed", check=False)
    second = b.sessync("run", "--ref", "r\r\n", *agent(script), input="again", check=False)
    session = first.stdout.split()[0]

    assert (first.returncode, first.stdout) == (7, f"{session} 0 typed\n")
    assert (second.returncode, second.stdout) == (7, f"{session} 1 again\n")
    assert b.transcript(session).read_text().count('"last"') == 2

    fresh = b.sessync("run", "--ref", "r", "--fresh", *agent("say('anew'); print(talk.id)")).stdout
    assert a.sessync("restore", "--ref", "r").stdout == fresh != f"{session}\n"
    assert len(listed(a)) == 2


@pytest.mark.parametrize("has_history", [False, True])
def test_two_runs_at_once_are_both_kept_and_reported(machines, has_history):
    one, two, later = machines(), machines(), machines()
    if has_history:
        one.sessync("run", "--ref", "r", *agent("say('start')"))
    script = agent("print('started'); say(input())")
    runs = [started(runner, "--ref", "r", *script)[0] for runner in (one, two)]
    said = [run.communicate(f"side-{n}\n", timeout=120)[1] for n, run in enumerate(runs)]

    assert [run.returncode for run in runs] == [0, 0]
    assert "kept" in said[1]
    later.sessync("restore", "--all")
    sides = [[f"side-{n}" in path.read_text() for n in (0, 1)] for path in later.transcripts()]
    assert sorted(sides) == [[False, True], [True, False]]
    assert later.sessync("restore", "--ref", "r").stdout


def test_it_mirrors_during_the_run_and_flushes_what_a_signal_makes_the_child_write(machines):
    a, b = machines(), machines()
    script = """
import signal
def on_term(*_):
    say("on-sigterm")
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)
signal.signal(signal.SIGTERM, on_term)
say("working"); print(talk.id); input()
"""
    process, session = started(a, "--ref", "r", *agent(script))
    with process:
        wait_until(lambda: b.sessync("restore", "--ref", "r", "--if-exists").stdout)
        process.terminate()
        assert process.wait(120) == 128 + signal.SIGTERM
    b.sessync("restore", "--ref", "r")
    assert "on-sigterm" in b.transcript(session).read_text()


def test_one_ctrl_c_at_a_terminal_reaches_the_child_once(machines):
    script = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
print("ready")
while signal.sigwait([signal.SIGINT, signal.SIGUSR1]) == signal.SIGINT:
    print("interrupted")
"""
    a, (keyboard, terminal) = machines(), pty.openpty()
    own_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = (sys.executable, "-c", own_terminal, SCRIPTS / "sessync", "run", *agent(script))
    with a.popen(*command, stdin=terminal) as process, open(keyboard, "r+b", 0) as screen:
        assert b"ready" in screen.readline()
        screen.write(b"\x03")
        assert b"interrupted" in screen.readline()
        process.send_signal(signal.SIGINT)  # As if sessync had been the slower to notice it.
        process.send_signal(signal.SIGUSR1)
        assert process.wait(120) == 0
        os.write(terminal, b"end\n")
        assert screen.readline() == b"end\r\n"
    os.close(terminal)


def test_a_run_that_dies_before_its_first_message_does_not_take_the_ref(machines):
    a = machines()
    a.sessync("run", "--ref=r", *agent("""path.write_text('{"type":"queue-operation"}\\n')"""))
    assert a.sessync("run", "--ref=r", "printenv", "SESSYNC_RESUMED").stdout == "0\n"


def test_a_failed_flush_is_exit_4_and_says_what_is_unsent(machines, tmp_path):
    store = tmp_path / "store"
    script = f"pathlib.Path({str(store)!r}).touch(); say('lost'); print(talk.id)"
    done = machines().sessync("run", "--ref=r", "--flush-deadline=2", *agent(script), check=False)
    assert done.returncode == 4
    assert done.stdout.strip() in done.stderr


def test_an_unreachable_store_is_never_taken_for_no_session_yet(machines):
    a = machines(env={"SESSYNC_STORE": "s3://bucket/prefix", "AWS_MAX_ATTEMPTS": "1"})
    for args in (["run", "--ref=r", "--", "echo", "ran"], ["restore", "--ref=r", "--if-exists"]):
        done = a.sessync(*args, check=False)
        assert (done.returncode, done.stdout) == (4, "")


@pytest.mark.parametrize(
    ("args", "status"),
    [
        (["--ref", "r"], 2),
        (["--ref", "", "true"], 2),
        (["--ref", "a\nb", "true"], 2),
        (["--fresh", "true"], 2),
        (["--ref", "r", "claude", "--resume", "x"], 2),
        (["--", "no-such-program"], 127),
    ],
)
def test_a_mistake_is_named_before_anything_runs(machines, args, status):
    done = machines().sessync("run", *args, check=False)
    assert (done.returncode, done.stderr[:9]) == (status, "sessync: ")


def test_the_child_gets_the_config_dir_but_neither_key_nor_token(machines):
    a = machines(env={"SESSYNC_KEY": Key.generate().text, "SESSYNC_TOKEN": "private"})
    fake_claude(a)
    done = a.sessync("run", "--ref=r", "--claude-dir=~/other", "--", "claude", "-c", "-p", "hi")
    child = json.loads(done.stdout)
    assert child["args"] == ["--session-id", child["env"]["SESSYNC_SESSION_ID"], "-p", "hi"]
    assert child["env"]["CLAUDE_CONFIG_DIR"] == str(a.home / "other")
    assert not {"SESSYNC_KEY", "SESSYNC_TOKEN"} & child["env"].keys()
    assert "didn't move" in done.stderr


def test_without_a_ref_continue_means_the_projects_latest_on_any_host(machines):
    a, b = machines(), machines()
    session = a.sessync("run", *agent("say('one'); print(talk.id)"), cwd=a.project()).stdout.strip()
    fake_claude(b)
    done = b.sessync("run", "--", "claude", "--continue", cwd=b.project())
    assert json.loads(done.stdout)["args"] == ["--resume", session]
    assert "one" in b.transcript(session).read_text()


def test_in_separate_steps_a_ref_carries_its_session_and_its_own_memory(machines, model):
    first, second, stranger = machines(), machines(), machines()
    for runner, prompt in ((first, "step-1"), (second, "step-2")):
        place = runner.project(git_remote="https://forge.example/org/app")
        found = runner.sessync("restore", "--ref", "pr-1", "--if-exists", cwd=place).stdout.split()
        assert len(found) == (runner is second)
        session = runner.claude(prompt, *(f"--resume={i}" for i in found), cwd=place)["session_id"]
        with (runner.transcript(session).parent / "memory/notes.md").open("a") as notes:
            notes.write(f"{prompt}\n")
        runner.sessync("sync", "--ref", "pr-1", cwd=place)

    assert "step-1" in heard(model)
    assert (second.transcript(session).parent / "memory/notes.md").read_text() == "step-1\nstep-2\n"
    place = stranger.project(git_remote="https://forge.example/org/app")
    assert stranger.sessync("restore", "--ref", "pr-2", "--if-exists", cwd=place).stdout == ""
    assert files_under(stranger.claude_dir) == {}


def test_the_status_is_the_commands_with_stderr_closed(machines):
    line = 'exec sessync run -- sh -c "exit 7" 2>&-'
    assert machines().run("sh", "-c", line, check=False).returncode == 7
