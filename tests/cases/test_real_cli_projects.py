"""The real CLI goes on in the right project, worktree and plan."""

import json
import re

import pytest

from sessync.store.tree import load_tree
from sessync.sync.find import resolve
from tests.cases.checkouts import (
    APP,
    BLOG,
    GH,
    KIT,
    SHOP,
    checkout,
    follow,
    memory,
    warnings,
    work,
    worktree,
)
from tests.cases.local_host import append
from tests.cases.test_real_cli_moves import call, last_result

TOOLS = ("--allowedTools", "Bash,EnterWorktree,ExitWorktree")


@pytest.fixture(autouse=True)
def _with_model(a, b, model):
    a.env["ANTHROPIC_BASE_URL"] = b.env["ANTHROPIC_BASE_URL"] = model.url
    model.rules["WHERE"] = [call("Bash", command="pwd")]
    model.rules["ENTER"] = [call("EnterWorktree", name="wt")]
    model.rules["LEAVE"] = [call("ExitWorktree", action="keep")]


@pytest.mark.parametrize(
    ("verdict", "ours", "theirs"),
    [
        ("same", [APP], [f"{GH}me/app", "work:org/app"]),
        ("different", [SHOP, KIT], [BLOG, KIT]),
        ("in doubt", [APP], [f"{GH}me/renamed", APP]),
    ],
)
def test_only_the_same_project_goes_on_with_the_conversation_and_memory(
    a, b, model, verdict, ours, theirs
):
    append(b.home / ".ssh/config", b"Host work\n  HostName github.com\n")
    top, other = checkout(a, "src/x", *ours), checkout(b, "src/x", *theirs)
    a.claude("about-otters", cwd=top)
    append(memory(a, top) / "MEMORY.md", b"- about-herons\n")
    a.sync()

    b.sessync("run", "--", "claude", "-p", "--continue", "go on", cwd=other)
    heard = json.dumps(model.turns[-1])
    assert ("about-otters" in heard, "about-herons" in heard) == (verdict == "same",) * 2
    assert (f" {top}={other} " in warnings(b)) == (verdict == "in doubt")


def test_a_worktree_that_git_removed_before_any_sync_is_known_by_what_the_cli_wrote(a):
    top = checkout(a, "src/app", APP)
    tree = worktree(a, top, a.home / "elsewhere/tree")
    session = a.claude("hello", cwd=tree)["session_id"]
    a.git("worktree", "remove", tree, cwd=top)

    a.sessync("resume", session, "--", "-p", "WHERE", *TOOLS)
    a.sync()
    assert a.listed(top) == [session]
    assert json.dumps(str(top)) in a.transcript(session).read_text().rpartition('"cwd":')[2]


@pytest.mark.parametrize("start", [("ENTER",), ("hello", "--worktree", "wt")], ids=["tool", "flag"])
def test_a_session_is_back_in_its_worktree_after_a_host_that_lacks_it(a, b, model, start):
    top, clone = checkout(a, "src/app", APP), checkout(b, "work/other", APP)
    tree = top / ".claude/worktrees/wt"
    session = a.claude(*start, *TOOLS, cwd=top)["session_id"]

    def turn(host, prompt="WHERE"):
        host.claude(prompt, "--resume", session, *TOOLS, cwd=top if host is a else clone)
        host.sync()
        return last_result(model)

    a.sync()
    work(b, clone, "earlier")
    follow(b)
    assert turn(b) == str(clone)
    if "ENTER" in start:
        follow(a)
    else:
        a.restore(session, cwd=top)  # As --latest does in the main checkout.
    stored = set(a.store.rglob("sessions/*/*"))
    a.sync()
    assert set(a.store.rglob("sessions/*/*")) == stored
    assert turn(a) == str(tree)

    turn(a, "LEAVE")
    b.restore(session)
    turn(b)
    a.restore(session)
    assert turn(a) == str(top)
    assert len(load_tree(resolve(a.open(), session).objects).conversations) == 1


@pytest.mark.parametrize("folder", ["", "docs/plans"])
def test_the_note_names_the_plan_where_the_cli_now_has_it(a, b, model, folder):
    session = a.claude("hello", "--permission-mode", "plan", cwd=a.project())["session_id"]
    a.sync()
    b.restore(session, cwd=b.project())
    append(b.claude_dir / "settings.json", json.dumps({"plansDirectory": folder}).encode())
    b.sessync("hooks", "install")

    def plan_in(pattern, *how):
        options = {"cwd": b.project(), "env": {"SESSYNC_MIRRORED": "1"}}
        b.claude("go on", "--permission-mode", "plan", *how, **options)
        return re.search(pattern, json.dumps(model.turns[-1]["messages"]))

    told = plan_in(r"plan file is now `(\S+)/(\S+)`", "--resume", session)
    assert told[1] == plan_in(r"create your plan at (\S+)/\S+\.md")[1]
    assert f"{a.claude_dir}/plans/{told[2]}" in a.transcript(session).read_text()
