"""The ``claude`` function in each shell, and in front of the real interactive CLI."""

import os
import shlex
import signal
import socket
import subprocess

import pytest

from tests.support.machine import TOOLS
from tests.support.programs import require_program
from tests.support.scenes import heard, start_session
from tests.support.terminal import Terminal, Window

SHELLS = ["bash", "zsh", "fish"]
REMOTE = "git@example.com:team/app.git"
ODD = ["two words", "it's", '"quoted"', "", "$HOME *", "back\\slash\\", "line\nbreak", "(ls)"]
_SHOW = """#!/bin/sh
printf '%s\\0' "$@" "$(cat)"
exit 7
"""


def stand_in(path, script=_SHOW):
    path.unlink(missing_ok=True)
    path.write_text(script)
    path.chmod(0o755)


def script(machine, shell, *lines, before="", program="sessync"):
    """A command that defines the function, and runs these lines with its arguments."""
    define = f"{program} shell-init {shell}"
    define = f"{define} | source" if shell == "fish" else f'eval "$({define})"'
    start = {"bash": "set -u; shopt -s expand_aliases", "zsh": "set -u", "fish": ""}[shell]
    path = machine.root / "script"
    # It is defined twice, as when a start-up file is read again.
    text = "\n".join([start, before, define, before, define, *lines, ""])
    path.write_text(text.replace('"$@"', "$argv") if shell == "fish" else text)
    return require_program(shell), path


def started(machine, shell, *args, before="", **options):
    """The arguments and stdin that ``claude`` got, and what was said."""
    command = script(machine, shell, 'claude "$@"', before=before)
    done = machine.run(*command, *args, input="piped in", check=False, **options)
    assert done.returncode == 7, done.stderr
    return done.stdout.split("\0")[:-1], done.stderr


@pytest.mark.parametrize("shell", SHELLS)
def test_it_fetches_and_passes_on_arguments_stdin_and_status_through_an_alias(machines, shell):
    a, b = machines(), machines()
    talk = start_session(a)
    a.sessync("sync")
    own = b.home / "own claude"
    stand_in(own)
    alias = f'alias claude="{shlex.quote(str(own))} --from-alias"'

    got, said = started(b, shell, *ODD, "-c", before=alias, cwd=b.project())

    assert got == ["--from-alias", *ODD, "-c", "piped in"]
    assert f"Restored {talk.id} from {a.name}" in said
    assert b.transcripts(talk.id)


@pytest.mark.parametrize("shell", SHELLS)
def test_only_a_resume_runs_sessync_and_its_failure_is_a_warning(machines, shell):
    a = machines()
    stand_in(a.bin / "claude", '#!/bin/sh\necho "claude $*"\n')
    link = a.home / "it's a \\ link"
    link.symlink_to(a.scripts / "sessync")
    a.env["LINK"] = link
    stand_in(a.home / "broken", '#!/bin/sh\nshift 3; echo "sessync $*" >&2; echo junk; exit 1\n')
    calls = ["", "-p hi", "-- -c", "mcp add x sh -c y", "-r", "--resume=x", "--continue"]
    lines = ['mv broken "$LINK"', *(f"claude {call}" for call in calls), 'rm "$LINK"', "claude -c"]
    alias = "alias claude='claude --own'" if shell == "fish" else ""

    done = a.run(*script(a, shell, *lines, before=alias, program='"$LINK"'))

    got = [line.replace(" --own", "").strip() for line in done.stdout.splitlines()]
    assert got == [f"claude {call}".strip() for call in (*calls, "-c")]
    asked = [line for line in done.stderr.splitlines() if line.startswith("sessync ")]
    assert asked == [f"sessync {call}" for call in calls[4:]]
    assert done.stderr.count("may be behind") == 4


@pytest.mark.parametrize("shell", SHELLS)
def test_claude_starts_with_a_warning_while_the_store_is_down(machines, tmp_path, shell):
    a = machines()
    stand_in(a.bin / "claude")
    (tmp_path / "store").write_text("not a directory")
    alias = "alias claude='claude --resume'" if shell != "fish" else ""

    got, said = started(a, shell, *([] if alias else ["--resume"]), "a name", before=alias)

    assert got == ["--resume", "a name", "piped in"]
    assert said.count("may be behind") == 1


def test_a_silent_store_is_given_up_on_and_ctrl_c_meanwhile_starts_nothing(machines):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        a = machines(env={"SESSYNC_STORE": "s3://bucket/prefix", "AWS_ENDPOINT_URL": endpoint})
        stand_in(a.bin / "claude")
        command = script(a, "bash", "trap : INT", "claude -c")
        with a.popen(*command, stdout=subprocess.PIPE, start_new_session=True) as shell:
            silent.settimeout(60)
            with silent.accept()[0]:
                os.killpg(shell.pid, signal.SIGINT)
                assert (shell.stdout.read(), shell.wait()) == (b"", 130)

        (a.home / "config.yaml").write_text("fetch_seconds: 0.2\n")
        got, said = started(a, "bash", "-c", env={"SESSYNC_CONFIG": "~/config.yaml"})
    assert got == ["-c", "piped in"]
    assert "over 0.2 s" in said


@pytest.mark.parametrize("shell", SHELLS)
def test_ctrl_c_is_claudes_own(machines, shell):
    a = machines()
    stand_in(a.bin / "claude", "#!/bin/sh\ntrap 'exit 9' INT\necho up\nwhile :; do sleep 1; done\n")
    start = require_program(shell), *{"bash": ["--norc"], "zsh": ["-f"], "fish": []}[shell], "-i"
    with Terminal(a, *start) as terminal:
        terminal.enter(f"source {script(a, shell)[1]}; claude")
        terminal.wait_until(lambda: "up" in terminal.lines.split(), "the start")
        terminal.press("C-c")
        terminal.enter(f"echo ended with {'$status' if shell == 'fish' else '$?'}")
        terminal.wait_for("ended with 9")


def test_a_running_daemon_does_the_work(machines):
    a, b = machines(), machines()
    talk = start_session(a)
    a.sessync("sync")
    stand_in(b.bin / "claude")
    with b.daemon("--no-follow"):
        env = {"PYTHONPROFILEIMPORTTIME": "1"}
        _, said = started(b, "bash", "--resume", talk.id, cwd=b.project(), env=env)
    assert f"Restored {talk.id}" in said
    assert "sessync.store" not in said


def test_the_first_hand_over_into_a_clone_that_claude_has_never_seen(machines, model):
    """It passes over later sessions from ``-p`` and a teammate, and brings a team's tasks.

    The way back is by name.
    """
    teams = {"CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS": "1", "CLAUDE_CODE_ENABLE_TODO_TOOLS": "1"}
    a, b = machines(env=teams), machines(env=teams)
    here, there = a.project(git_remote=REMOTE), b.project("code/clone", git_remote=REMOTE)
    task = {"subject": "Feed the otter", "description": "Fish"}
    model.rules["ADD_TASK"] = [{"tool": "TaskCreate", "input": task}, {"text": "task-made"}]
    model.rules["LIST_THEM"] = [{"tool": "TaskList"}, {"text": "tasks-listed"}]
    model.rules["A_TEAMMATE"] = [{"text": "mate-answered"}]
    with Window(a, "claude", "--name", "Otter work", cwd=here) as window:
        window.enter("ADD_TASK")
        window.wait_for("task-made")
        window.close()
    (transcript,) = a.transcripts()
    a.claude("from a script", cwd=here)
    mate = "--agent-id", "mate@crew", "--agent-name", "mate", "--team-name", "crew"
    with Window(a, "claude", *mate, cwd=here) as window:
        window.enter("A_TEAMMATE")
        window.wait_for("mate-answered")
        window.close()
    assert any(b'"teamName":"crew"' in path.read_bytes() for path in a.transcripts())
    a.sessync("sync")

    with Window(b, *script(b, "zsh", "claude --continue"), cwd=there) as window:
        window.wait_for("task-made")
        window.enter("LIST_THEM")
        window.wait_for("tasks-listed")
        window.close()

    assert [path.name for path in b.transcripts()] == [transcript.name]
    assert "#1 [pending] Feed the otter" in heard(model)
    assert "This session has moved" in heard(model)
    b.sessync("sync")
    with Window(a, "sessync", "run", "--", "claude", "-r", "otter WORK", cwd=here) as window:
        window.wait_for("tasks-listed")
        window.close()
    with Window(a, "sessync", "run", "--", "claude", "--continue", cwd=here) as window:
        window.wait_for("tasks-listed")


def test_a_forks_inherited_output_arrives_and_a_shared_task_list_is_warned_of(machines, model):
    a, b = machines(), machines(env={"CLAUDE_CODE_TASK_LIST_ID": "crew"})
    model.rules["COUNT"] = [{"tool": "Bash", "input": {"command": "seq 1 60000"}}]
    model.rules["GO_ON"] = [{"text": "gone-on"}]
    parent = a.claude("COUNT", *TOOLS, cwd=a.project())["session_id"]
    fork = a.claude("aside", "-r", parent, "--fork-session", cwd=a.project())["session_id"]
    a.sessync("sync")

    with Window(b, *script(b, "bash", f"claude --resume {fork}"), cwd=b.project()) as window:
        window.wait_for("CLAUDE_CODE_TASK_LIST_ID names a task list that sessions share")
        window.enter("GO_ON")
        window.wait_for("gone-on")

    (saved,) = (b.transcript(fork).with_suffix("") / "tool-results").iterdir()
    assert f"tool results are now in `{saved.parent}/`" in heard(model)
    assert saved.name in heard(model)
