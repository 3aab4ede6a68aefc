"""The ``claude`` shell function offers a session's code."""

import json

import pytest

from tests.support.programs import require_program
from tests.support.scenes import fake_claude
from tests.support.terminal import Terminal

SHELLS = {"bash": ["--norc"], "zsh": ["-f"], "fish": []}


def definition(shell):
    define = f"sessync shell-init {shell}"
    return f"{define} | source" if shell == "fish" else f'eval "$({define})"'


def claude(machine, clone, arguments, shell="bash"):
    """The arguments that Claude got, and what was said before it started."""
    done = machine.run(
        require_program(shell), "-c", f"{definition(shell)}; claude {arguments}", cwd=clone.top
    )
    got = json.loads(done.stdout)["args"]
    return [word for word in got if not word.startswith("--plugin-dir")], done.stderr


@pytest.fixture
def two(handed_over):
    fake_claude(handed_over[1])
    return handed_over[1]


@pytest.mark.parametrize("shell", SHELLS)
def test_it_shows_a_summary_and_asks(two, b, shell):
    with Terminal(two, require_program(shell), *SHELLS[shell], "-i", cwd=b.top) as terminal:
        terminal.enter(f"{definition(shell)}; claude -c --model first")
        terminal.wait_for("Code from one")
        terminal.wait_for(f"Apply it to {b.top}?")
        terminal.enter("n")
        terminal.wait_for('"first"')
        assert b.read("README") != "from one\n"

        terminal.enter("clear; echo piped | claude -c --model second")
        terminal.wait_until(lambda: "first" not in terminal.lines, "the cleared screen")
        terminal.wait_for(f"Apply it to {b.top}?")
        terminal.enter("y")
        terminal.wait_for('"second"')
    assert b.read("README") == "from one\n"


@pytest.mark.parametrize("shell", SHELLS)
def test_its_flags_answer_and_claude_never_sees_them(two, b, shell):
    own = "-n --code --system-prompt -- --append-system-prompt --name"
    got, said = claude(two, b, f"{own} --no-code -c --name --code -- --code", shell)
    assert got == [*own.split(), "-c", "--name", "--code", "--", "--code"]
    assert "is waiting" in said
    assert b.read("README") != "from one\n"

    got, said = claude(two, b, "-c --code", shell)
    assert got == ["-c"]
    assert b.read("README") == "from one\n"
    assert claude(two, b, "--code -n -c", shell) == (["--code", "-n", "-c"], "")


def test_with_a_daemon_the_config_answers_and_a_refusal_still_starts_claude(two, b):
    (two.home / "config.yaml").write_text("code_apply: always\n")
    with two.daemon("--no-follow"):
        assert "is waiting" in claude(two, b, "-c")[1]

        two.env["SESSYNC_CONFIG"] = "~/config.yaml"
        b.write({"README": "mine\n"})
        for arguments in ("-c", "-c --code"):
            got, said = claude(two, b, arguments)
            assert (got, b.read("README")) == (["-c"], "mine\n")
            assert "--worktree" in said

        b.git("checkout", "README")
        assert "Applied the code from one" in claude(two, b, "-c")[1]
        assert claude(two, b, "-c")[1] == ""
    assert b.read("README") == "from one\n"


def test_a_claude_that_starts_in_another_clone_changes_neither(handed_over, two, repos, b):
    session, other = handed_over[2], repos.clone("other")
    two.sessync("restore", session, "--cwd", b.top)
    for flags in ("", "--code"):
        _, said = claude(two, other, f"--resume {session} {flags}")
        assert (
            f"waiting for {b.top}, where the session is. `sessync resume {session} --cwd ." in said
        )
    assert b.read("README") == other.read("README") == "read me\n"
