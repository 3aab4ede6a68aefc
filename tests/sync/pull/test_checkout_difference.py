"""What a commit records of the checkout, and what another host makes of it."""

import os

import pytest

from sessync.store.commit import Left, left_by
from sessync.sync.pull.checkout_difference import difference
from tests.support.machine import Machine


@pytest.fixture
def git(tmp_path):
    machine = Machine(tmp_path / "git")
    return lambda peer, *args: machine.git(*args, cwd=peer.project)


@pytest.fixture
def hosts(world, git):
    """Two clones, and a turn on the first that leaves an edit, a new file and a deleted one."""
    a, b = world.host("a"), world.host("b", "work/b")
    for peer in (a, b):
        git(peer, "init", "--initial-branch=main")
        for name in ("edited", "gone"):
            (peer.project / name).write_text("old\n")
        git(peer, "add", ".")
        git(peer, "commit", "-m", "Start")
    edit(a)
    (a.project / "clutter").touch()
    os.utime(a.project / "clutter", (0, 0))
    a.ask("edit")
    a.answer("done")
    a.sync()
    b.restore()
    return a, b


def edit(peer, newline="\n"):
    for name in ("edited", "new file"):
        (peer.project / name).write_text("new\n", newline=newline)
    (peer.project / "gone").unlink()


def told(peer):
    left = left_by(peer.host.db.get(peer.local()).header)
    return (difference(left, str(peer.project), peer.name) or "").partition(": ")[2]


def test_edits_are_missed_until_they_are_here_whatever_the_line_ends(hosts):
    _, b = hosts
    assert told(b) == "it lacks the uncommitted edits to edited, gone, new file."
    edit(b, "\r\n")
    assert told(b) == ""


def test_opening_and_closing_the_session_keeps_what_the_last_turn_left(hosts):
    _, b = hosts
    b.append(b.line("cost-state"))
    (state,) = b.sync()
    assert (state.header.origin.host, left_by(state.header).host) == ("b", "a")
    assert "uncommitted edits" in told(b)
    b.ask("mine now")
    (state,) = b.sync()
    assert state.header.left is None


def test_later_commits_are_no_difference_and_a_missing_one_is(hosts, git):
    a, b = hosts
    edit(b)
    (b.project / "edited").write_text("newer still")
    git(b, "add", ".")
    git(b, "commit", "-m", "Go further")
    assert told(b) == ""

    git(a, "switch", "-c", "topic")
    git(a, "add", ".")
    git(a, "commit", "-m", "Only here")
    a.answer("committed")
    a.sync()
    b.restore()
    commit = git(a, "rev-parse", "HEAD")[:8]
    assert told(b) == f"it is on main, not on topic; it lacks commit {commit}."


def test_stored_names_are_only_text_and_lead_nowhere_outside(hosts):
    _, b = hosts
    os.mkfifo(b.project / "pipe")
    edits = dict.fromkeys(["../outside", "/absolute", "pipe", "nul\0", "odd\x1b[2J"], "123456")
    said = difference(Left(host="a", head="--help", edits=edits), str(b.project), "b")
    assert said.endswith("it lacks the uncommitted edits to odd.")
