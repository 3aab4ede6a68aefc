"""``resume``, with the real CLI where the model matters and a stand-in elsewhere."""

import json

import pytest

from sessync.backends.keys import Key
from tests.support.machine import NOWHERE, TOOLS
from tests.support.scenes import (
    fake_claude,
    files_under,
    heard,
    in_terminal,
    listed,
    say,
    start_session,
)


def resumed(machine, *args, **options):
    """How ``claude`` was started, and what sessync said."""
    done = machine.sessync("resume", *args, **options)
    return json.loads(done.stdout), done.stderr


def test_from_any_directory_the_model_hears_the_session_and_the_note_without_hooks(machines, model):
    a, b = machines(), machines()
    session = a.claude("made-on-a", cwd=a.project())["session_id"]
    a.sessync("sync")
    place = b.project()

    done = b.sessync("resume", session[:8], "--", "-p", "go on", "--output-format", "json")

    assert json.loads(done.stdout)["session_id"] == session
    assert "made-on-a" in heard(model)
    assert str(place) in heard(model)
    assert f"now `{b.transcript(session).parent}/memory/`" in heard(model)
    assert model.turns[-1]["system"] == model.turns[0]["system"]
    assert not (b.claude_dir / "settings.json").exists()


def test_the_picker_offers_this_projects_sessions_from_all_hosts(machines):
    a, b = machines(), machines()
    older, _ = start_session(a, "older"), start_session(a, "newer", seed=1)
    a.sessync("sync")
    fake_claude(b)

    status, out, _ = in_terminal(b, "resume", "--", "--model", "x", typed="9\n2\n", cwd=b.project())

    assert status == 0
    assert out.index("newer") < out.index("older")
    assert json.loads(out[out.index("{") :])["args"] == ["--resume", older.id, "--model", "x"]
    piped = b.sessync("resume", cwd=b.project(), check=False)
    assert piped.returncode == 2
    assert "terminal" in piped.stderr


def test_with_the_store_unreachable_it_warns_and_resumes_the_local_copy(machines):
    a = machines(env={"SESSYNC_STORE": "s3://bucket/prefix", "AWS_ENDPOINT_URL": NOWHERE})
    talk = start_session(a)
    fake_claude(a)
    child, said = resumed(a, talk.id[:8])
    assert (child["args"], child["cwd"]) == (["--resume", talk.id], talk.cwd)
    assert "may be behind" in said
    assert a.sessync("resume", "not-here", check=False).returncode == 4


def test_a_session_that_was_never_uploaded_resumes_and_an_unknown_one_is_exit_3(machines):
    a = machines()
    talk = start_session(a)
    fake_claude(a)
    assert resumed(a, talk.id)[0]["args"] == ["--resume", talk.id]
    assert a.sessync("resume", "unknown", check=False).returncode == 3
    assert a.sessync("resume", "--ref", "unknown", check=False).returncode == 3


def test_the_other_side_of_a_fork_resumes_by_its_own_id(machines):
    a, b = machines(), machines()
    talk = start_session(a)
    a.sessync("sync")
    b.sessync("restore", talk.id, "--cwd", talk.cwd)
    for host in (a, b):
        say(host, talk, f"on {host.name}")
        host.sessync("sync")
    (sibling,) = json.loads(a.sessync("restore", talk.id, "--json").stdout)[0]["siblings"]
    fake_claude(a)
    assert resumed(a, sibling)[0]["args"] == ["--resume", sibling]


@pytest.mark.parametrize("in_place", [False, True])
def test_ci_hears_the_laptop_only_in_place_and_never_gets_its_memory(machines, model, in_place):
    ci, laptop, next_run = machines(), machines(), machines()
    talk = start_session(ci, "from-ci")
    ci.sessync("sync", "--ref", "pr-1", cwd=talk.cwd)
    memory = start_session(laptop, seed=1).path(laptop.claude_dir).with_name("memory")
    laptop.transcripts()[0].unlink()
    memory.mkdir()
    (memory / "own.md").write_text("private-memory\n")

    laptop.sessync("resume", "--ref", "pr-1", *["--in-place"] * in_place, "--", "-p", "from-laptop")
    laptop.sessync("sync")

    assert "from-ci" in heard(model)
    assert len(listed(laptop)) == (1 if in_place else 2)
    next_run.sessync("restore", "--ref", "pr-1", cwd=next_run.project())
    restored = b"".join(files_under(next_run.claude_dir).values())
    assert (b"from-laptop" in restored) == in_place
    assert not list(next_run.claude_dir.rglob("own.md"))


def test_claude_gets_the_key_only_while_its_hooks_have_no_other(machines):
    key = Key.generate().text
    a = machines(env={"SESSYNC_KEY": key, "SESSYNC_TOKEN": "private"})
    talk = start_session(a)
    a.sessync("sync")
    fake_claude(a)

    def secrets():
        return {"SESSYNC_KEY", "SESSYNC_TOKEN"} & resumed(a, talk.id)[0]["env"].keys()

    assert secrets() == set()
    a.sessync("hooks", "install")
    assert secrets() == {"SESSYNC_KEY"}
    a.sessync("key", "import", input=key)
    assert secrets() == set()


def test_a_project_that_is_not_here_names_the_remedy(machines):
    a, b = machines(), machines()
    talk = start_session(a)
    a.sessync("sync")
    fake_claude(b)
    assert "--cwd" in b.sessync("resume", talk.id, check=False).stderr
    assert resumed(b, talk.id, "--cwd", ".")[0]["cwd"] == str(b.home)


def test_a_fork_resumes_by_name_and_its_parents_tool_output_is_where_the_note_says(machines, model):
    a, b = machines(), machines()
    model.rules["COUNT"] = [{"tool": "Bash", "input": {"command": "seq 1 60000"}}]
    parent = a.claude("COUNT", *TOOLS, cwd=a.project())["session_id"]
    fork = a.claude("aside", "-r", parent, "--fork-session", "-n", "My fork", cwd=a.project())
    a.sessync("sync")
    shared = {"CLAUDE_CODE_TASK_LIST_ID": "crew"}

    done = b.sessync("resume", "my FORK", "--", "-p", "go on", cwd=b.project(), env=shared)

    folder = b.transcript(fork["session_id"]).with_suffix("") / "tool-results"
    assert f"tool results are now in `{folder}/`" in heard(model)
    (saved,) = folder.iterdir()
    assert saved.name in heard(model)
    assert saved.read_text().split()[-1] == "60000"
    assert "CLAUDE_CODE_TASK_LIST_ID" in done.stderr
    a.sessync("rename", parent, "My fork")
    twice = b.sessync("resume", "my fork", cwd=b.project(), check=False)
    assert (twice.returncode, parent in twice.stderr) == (2, True)
