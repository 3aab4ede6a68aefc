"""Plans, tasks and tool results across forks, old versions and lost state."""

import pytest

from sessync.errors import AccessDeniedError
from sessync.sync.pull.restore import Request, restore
from tests.support.world import SESSION, find

PLAN = "plans/big-plan.md"
TASK = "tasks/1.json"
RESULT = "session/tool-results/out.txt"
OTHER = "5e551011-0000-4000-8000-000000000002"


def plan(peer, text, session=SESSION):
    peer.append(peer.line("system", slug="big-plan"), session)
    peer.write_file(PLAN, text, session)


def fork(a, b):
    a.ask("on a")
    b.ask("on b")
    a.sync()
    b.sync()


def test_a_sibling_does_not_upload_the_main_copy_s_plan(world, pair):
    a, b = pair
    plan(a, "a's plan")
    plan(b, "b's plan")
    fork(a, b)

    a.restore()
    a.sync()
    b.restore()

    assert b.side_file(PLAN).read_text() == "b's plan"


def test_an_old_version_of_a_session_with_a_plan_writes_nothing_and_stays(world, pair):
    a, _ = pair
    plan(a, "first")
    a.sync()
    version = world.commits()[-1]
    a.ask("more")
    a.sync()
    before = world.commits()

    old = a.restore(at=version)
    a.sync()
    a.restore()

    assert (a.path(old.id).exists(), world.commits()) == (True, before)


@pytest.mark.parametrize("cause", ["lost state", "a change here"])
def test_a_commit_of_side_files_alone_is_not_skipped(world, pair, cause):
    a, b = pair
    a.write_file(RESULT, "saved before the line that cites it")
    a.sync()
    if cause == "lost state":
        a.ask("cites it")
        a.sync()
        b.lose_state()
    else:
        b.write_file(TASK, "{}")

    b.restore()

    assert b.said() == a.said()
    assert b.side_file(RESULT).exists()


def test_a_transcript_that_was_copied_by_hand_gets_its_side_files(world, pair):
    a, _ = pair
    a.write_file(RESULT, "output")
    a.ask("cites it")
    a.sync()
    c = world.host("c")
    c.append(a.read())

    c.restore()

    assert c.side_file(RESULT).exists()


def test_lost_state_does_not_upload_the_plan_again(world, pair):
    a, _ = pair
    plan(a, "the plan")
    a.sync()
    before = world.commits()
    a.lose_state()

    a.sync()

    assert world.commits() == before


def test_a_stale_plan_does_not_replace_a_newer_one_after_lost_state(world, pair):
    a, b = pair
    plan(a, "old")
    a.sync()
    b.restore()
    a.write_file(PLAN, "new")
    a.sync()
    b.lose_state()

    b.sync()
    a.restore()

    assert a.side_file(PLAN).read_text() == "new"


def test_a_read_only_host_restores_a_fork_with_a_plan_twice(world, pair, monkeypatch):
    a, b = pair
    plan(a, "a's plan")
    plan(b, "b's plan")
    fork(a, b)
    reader = world.host("ci")

    def deny(*_):
        raise AccessDeniedError("Read-only.")

    monkeypatch.setattr(world.backend, "put", deny)
    reader.restore()

    assert not reader.restore().changed


@pytest.mark.parametrize("how", ["a move", "a new rule"])
def test_a_deleted_task_stays_deleted_when_all_is_written_anew(world, pair, how):
    a, b = pair
    a.write_file(TASK, "{}")
    a.write_file("tasks/2.json", "{}")
    a.sync()
    b.restore()
    a.side_file(TASK).unlink()
    a.ask("done")
    a.sync()

    if how == "a move":
        b.restore(cwd=str(b.settings.home))
    else:
        restore(b.host, find(b.host, SESSION), Request(b.host.locator(rules=[("/x", "/y")])))
    b.sync()
    a.restore()

    assert not a.side_file(TASK).exists()


def test_restoring_one_session_does_not_put_back_a_plan_that_another_has_changed(world, pair):
    a, b = pair
    plan(a, "old")
    a.sync()
    b.ask("forked with --fork-session", session=OTHER)
    plan(b, "new", OTHER)
    b.sync()

    b.restore()

    assert b.side_file(PLAN).read_text() == "new"
