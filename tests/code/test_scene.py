"""The installed command and the real CLI, on an encrypted bucket."""

import json
import signal

from sessync.backends.keys import Key
from tests.support.machine import TOOLS
from tests.support.repos import tree
from tests.support.scenes import fake_claude, in_terminal
from tests.support.terminal import Window
from tests.support.wait import wait_until

SECRET = "hunter2-in-a-saved-file"


def edit(path, old, new):
    return [
        {"tool": "Read", "input": {"file_path": str(path)}},
        {"tool": "Edit", "input": {"file_path": str(path), "old_string": old, "new_string": new}},
    ]


def view(clone):
    asked = ("status", "diff", "diff --cached", "rev-parse HEAD")
    return [clone.git(*question.split()) for question in asked]


def test_claudes_edits_go_to_another_host_and_back(machines, bucket, model, a, b):
    env = {"SESSYNC_KEY": Key.generate().text, "SESSYNC_CODE": "1"}
    env["CLAUDE_CODE_ENABLE_SDK_FILE_CHECKPOINTING"] = "1"
    one, two = machines("one", bucket, env), machines("two", bucket, env)
    a.git("switch", "--quiet", "--create", "feature")
    a.commit({"src/lib.py": "print('unpushed')\n"})
    a.write({"README": "staged\n"})
    a.git("add", "README")
    new = {"file_path": str(a.top / "settings.py"), "content": f"password = '{SECRET}'\n"}
    model.rules["FIRST"] = [
        *edit(a.top / "src/app.py", "app", "on one"),
        {"tool": "Write", "input": new},
    ]
    model.rules["SECOND"] = edit(b.top / "src/app.py", "on one", "on two")

    def rewind(text):
        entries = map(json.loads, two.transcript(session).read_text().splitlines())
        prompt = next(e["uuid"] for e in entries if e.get("message", {}).get("content") == text)
        two.run("claude", "-p", "--resume", session, "--rewind-files", prompt, cwd=b.top)

    with one.daemon() as daemon:
        session = one.claude("FIRST", *TOOLS, cwd=a.top)["session_id"]
        wait_until(lambda: bucket.names("code/checkouts/"), timeout=10)
        daemon.stop(signal.SIGKILL)
    assert "settings.py" not in daemon.log
    assert a.read("src/app.py") == "print('on one')\n"

    two.sessync("resume", session, "--code", "--", "-p", "look", cwd=b.top)
    assert view(b) == view(a)
    two.claude("SECOND", "--resume", session, *TOOLS, cwd=b.top)
    assert b.read("src/app.py") == "print('on two')\n"

    rewind("SECOND")
    assert b.read("src/app.py") == "print('on one')\n"
    two.claude("SECOND", "--resume", session, *TOOLS, cwd=b.top)

    two.sessync("sync")
    one.sessync("restore", session, "--code")
    assert view(a) == view(b)
    assert a.read("src/app.py") == "print('on two')\n"

    rewind("FIRST")
    assert (b.read("src/app.py"), b.has("settings.py")) == ("print('app')\n", False)

    for name in bucket.names():
        stored = name.encode() + bucket.read(name)
        assert name.startswith("meta/") or bucket.read(name).startswith(b"sessync\x01")
        for text in (SECRET, "settings.py", "feature", "PACK\0", a.git("rev-parse", "HEAD")):
            assert text.encode() not in stored


def test_a_session_that_has_left_its_worktree_brings_the_code_from_there(machines, model, a, b):
    one, two = machines("one", env={"SESSYNC_CODE": "1"}), machines("two")
    a.write({"README": "unrelated\n", ".git/info/exclude": ".claude\n"})
    one.claude("in the main checkout", cwd=a.top)
    worktree = a.top / ".claude/worktrees/feat"
    model.rules["EDIT"] = [*edit(worktree / "src/app.py", "app", "feat"), {"text": "All edited."}]
    with Window(one, "claude", "-w", "feat", *TOOLS, cwd=a.top) as window:
        window.enter("EDIT")
        window.wait_for("All edited.")
        window.enter("/exit")
        window.wait_for("Keep worktree")
        window.press("Enter")
        window.wait_for_exit()
    (session,) = (path.stem for path in one.transcripts() if b"All edited." in path.read_bytes())
    one.sessync("sync")
    assert "waiting" not in one.sessync("restore", session).stderr

    shown = two.sessync("code", "status", cwd=b.top).stdout
    assert "(--host one --branch main)" in shown
    assert "+unrelated" in two.sessync("code", "diff", "--branch", "main", cwd=b.top).stdout
    two.sessync("restore", session, "--code", cwd=b.top)
    assert (b.read("src/app.py"), b.read("README")) == ("print('feat')\n", "read me\n")


def test_the_commands_wait_refuse_apply_and_undo(handed_over, a, b, tmp_path):
    _, two, session = handed_over
    b.write({"README": "mine\n"})
    before = b.everything()

    def run(*arguments, status=0):
        done = two.sessync(*arguments, cwd=b.top, check=False)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    assert "Code from one, just now, on branch main, is waiting" in run("restore", session)
    assert "--worktree" in run("restore", session, "--code", status=7)
    status = json.loads(two.sessync("code", "status", "--json", "--left-out", cwd=b.top).stdout)
    assert (status["waiting"]["host"], status["left_out"]) == ("one", {".env": "may hold a secret"})
    assert "README" in status["obstacle"]
    assert "-mine\n+from one\n" in run("code", "diff")
    assert b.everything() == before
    assert f"sessync resume {session} --cwd" in run("code", "apply", "--worktree", tmp_path / "wt")
    assert (tmp_path / "wt/README").read_text() == "from one\n"

    b.git("checkout", "README")
    before = tree(b.top)
    assert "Left out (may hold a secret): .env" in run("code", "apply")
    b.write({"README": "later\n"})
    assert "later edits to README" in run("code", "undo", status=7)
    b.write({"README": "from one\n"})
    run("code", "undo")
    assert tree(b.top) == before

    fake_claude(two)
    status, out, err = in_terminal(two, "resume", session, typed="y\n", cwd=b.top)
    assert (status, b.read("README")) == (0, "from one\n"), err
    assert "Code from one, just now" in err
    assert session in json.loads(out)["args"]


def test_a_jobs_code_reaches_its_next_run(machines, repos, a, b):
    def job(name, clone, command):
        runner = machines(name, env={"SESSYNC_CODE": "1"})
        turn = f"{command} && claude -p hello {'--resume' if name != 'first' else '--session-id'}"
        arguments = ("--ref", "pr-1", "--code", "--", "sh", "-c", f'{turn} "$SESSYNC_SESSION_ID"')
        return runner.sessync("run", *arguments, cwd=clone.top, check=False)

    assert job("first", a, "echo one > notes").returncode == 0
    b.write({"README": "left by another job\n"})
    assert job("refused", b, "touch ran").returncode == 7
    assert not b.has("ran")
    fresh = repos.clone("fresh")
    assert job("second", fresh, "echo two >> notes").returncode == 0
    assert fresh.read("notes") == "one\ntwo\n"


def test_the_release_works_beside_a_store_that_holds_code(handed_over, released, a, b, tmp_path):
    one, two, session = handed_over
    old, code = released("old"), tmp_path / "store/code"
    before = tree(code)
    old.sessync("restore", session, "--cwd", old.project())
    assert [card["id"] for card in json.loads(old.sessync("list", "--json").stdout)] == [session]
    old.sessync("check", "--repair")
    old.sessync("compact")
    assert tree(code) == before
    two.sessync("restore", session, "--code", cwd=b.top)
    assert b.read("README") == "from one\n"

    old.sessync("delete", session, "--yes")
    assert "1 unused code snapshot" in one.sessync("prune", "--older-than=90d", "--yes").stderr
    assert not [path for path in code.rglob("*") if path.is_file()]
