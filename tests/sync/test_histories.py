"""What happens when local files and stored histories differ."""

import json
import os
import shutil

import pytest

from sessync.claude.folders import folder_name
from sessync.ops.status import read_status
from sessync.store.tree import load_tree
from sessync.sync.pull.restore import Request, restore
from sessync.sync.push.plan import Mode
from tests.support.desk import claim
from tests.support.world import SESSION, entries, find, said

START = ["start", "started"]


def commits(world):
    return list(load_tree(world.objects()).nodes.values())


def stored_bytes(world):
    return sum(record.size for node in commits(world) for record in node.header.records)


def last(kind, field, data):
    return [entry[field] for entry in entries(data) if entry["type"] == kind][-1]


def test_a_week_of_changing_machines_only_fast_forwards(world, pair):
    written = stored_bytes(world)
    for day in range(14):
        host = pair[day % 2]
        assert host.restore().siblings == ()
        size = len(host.read())
        host.ask(f"day {day}")
        written += len(host.read()) - size
        host.sync()

    assert world.forks() == [START + [f"day {day}" for day in range(14)]]
    assert stored_bytes(world) == written
    assert [len(host.transcripts()) for host in pair] == [1, 1]


def test_a_fast_forward_downloads_only_the_new_commit(world, pair):
    a, b = pair
    a.ask("x" * 50_000 + os.urandom(50_000).hex())
    a.sync()
    b.restore()
    a.ask("short")
    a.sync()
    b.restart()

    b.restore()

    assert b.said() == a.said()
    assert b.host.backend.bytes_received < 2000


@pytest.mark.parametrize("keeps_state", [True, False])
@pytest.mark.parametrize("extra_bytes", [0, 17])
def test_a_shorter_copy_never_wins_and_is_healed(world, pair, keeps_state, extra_bytes):
    a, b = pair
    a.ask(*map(str, range(249)))
    a.sync()
    b.restore()
    whole, before = b.read(), len(commits(world))
    b.rewrite(whole[: len(b"".join(whole.splitlines(True)[:41])) + extra_bytes], in_place=True)
    if not keeps_state:
        b.lose_state()

    b.sync()
    b.restore()

    assert b.read() == whole
    assert len(commits(world)) == before


@pytest.mark.parametrize("stub", [b"", b'{"type":"last-prompt","lastPrompt":"x"}\n'])
def test_a_stub_is_never_what_restores(world, pair, stub):
    a, b = pair
    a.rewrite(stub, in_place=True)
    a.sync()

    for host in (a, b, world.host("c")):
        assert host.restore().siblings == ()
        assert host.said() == START


def test_a_move_is_one_session_and_uploads_nothing_twice(world, pair):
    a, b = pair
    a.side_file("session/tool-results/r.txt").write_text("output")
    a.sync(Mode.LIVE)
    old, a.project = a.path(), a.project / "wt"
    old.parent.rename(old.parent.with_name(folder_name(str(a.project))))
    a.append(a.line("relocated", relocatedCwd=str(a.project)))
    a.ask("in the worktree")
    a.sync()

    assert stored_bytes(world) == len(a.read()) + len("output")
    assert b.restore().cwd == str(b.project / "wt")
    assert [entry["cwd"] for entry in entries(b.read()) if "cwd" in entry] == [
        *[str(b.project)] * 2,
        str(b.project / "wt"),
    ]
    assert len(b.transcripts()) == 1


def test_swept_transcripts_stay_in_the_store(world, pair):
    a, _ = pair
    shutil.rmtree(a.path().parent)
    a.sync()
    assert world.forks() == [START]


def test_each_host_keeps_its_side_of_a_fork_and_a_third_gets_the_later_prompt(world, pair):
    a, b = pair
    a.ask("on a")
    b.ask("on b")
    b.sync()
    a.sync()
    c = world.host("c")

    before = len(commits(world))
    for host, own, other in ((a, "a", "b"), (b, "b", "a"), (c, "b", "a")):
        (sibling,) = host.restore().siblings
        assert host.said() == [*START, f"on {own}"]
        assert host.said(sibling) == [*START, f"on {other}"]
        assert last("custom-title", "customTitle", host.read(sibling)).endswith(f"from {other})")
        assert host.path(sibling).stat().st_mtime < host.path().stat().st_mtime
        assert read_status(host.host).forks == {SESSION: [sibling]}
        host.sync()
    assert len(commits(world)) == before


@pytest.mark.parametrize("keeps_state", [True, False])
def test_continuing_a_sibling_extends_its_branch(world, pair, keeps_state):
    a, b = pair
    a.ask("on a")
    b.ask("on b")
    b.sync()
    (sibling,) = a.restore().siblings
    if not keeps_state:
        a.lose_state()
    a.ask("more of b", session=sibling)
    a.sync()

    b.restore()
    assert b.said() == [*START, "on b", "more of b"]
    assert b"fork from" not in b.read()
    assert world.segments(sibling) == []


def test_a_laptop_that_wakes_and_finishes_its_turn_gives_way(world, pair):
    laptop, desktop = pair
    laptop.ask("long job")
    laptop.sync()
    desktop.restore()
    desktop.ask("never mind")
    desktop.sync()
    laptop.answer("done at last")
    laptop.sync()

    for host in pair:
        (sibling,) = host.restore().siblings
        assert host.said()[-1] == "never mind"
        assert host.said(sibling)[-1] == "done at last"


def test_closing_the_old_cli_is_not_a_fork_and_its_title_and_files_carry_over(world, pair):
    a, b = pair
    b.ask("on b")
    b.sync()
    a.append(a.message("user", "<command-name>/exit</command-name>"))
    a.append(a.line("custom-title", customTitle="Renamed") + a.line("tag", tag="keep"))
    a.side_file("session/tool-results/late.txt").write_text("late")
    a.sync()

    for host in pair:
        assert host.restore().siblings == ()
        assert host.said() == [*START, "on b"]
        assert last("custom-title", "customTitle", host.read()) == "Renamed"
        assert host.read().splitlines()[-1].startswith(b'{"type":"tag","tag":"keep"')
        assert host.side_file("session/tool-results/late.txt").read_text() == "late"
        assert not host.restore().changed


REWRITES = {
    "compacted": lambda host, lines: [host.line("system", subtype="compact_boundary"), lines[-1]],
    "edited": lambda _, lines: [lines[0].replace(b'"start"', b'"s***t"'), *lines[1:]],
    "dropped its last line": lambda _, lines: lines[:-1],
}


@pytest.mark.parametrize("how", REWRITES)
def test_a_rewrite_replaces_the_tip_and_the_old_version_can_be_restored(world, pair, how):
    a, b = pair
    a.ask("second")
    a.answer("answered")
    (old,) = a.sync()
    before, times = a.said(), a.path().stat()
    a.rewrite(b"".join(REWRITES[how](a, a.read().splitlines(True))), in_place=True)
    os.utime(a.path(), ns=(times.st_atime_ns, times.st_mtime_ns))
    a.sync()

    assert b.restore().siblings == ()
    assert b.said() == a.said() != before
    earlier = b.restore(at=old.tip[:8])
    assert b.said(earlier.id) == before
    assert not b.restore().changed
    assert b.said(earlier.id) == before


def test_an_edit_deep_in_a_large_growing_file_is_noticed_when_it_goes_quiet(world, pair):
    a, b = pair
    a.ask("x" * 1_200_000)
    a.sync(Mode.LIVE)
    a.rewrite(a.read().replace(b'"start"', b'"s***t"'), in_place=True)
    a.ask("more")
    a.sync(Mode.LIVE)
    a.sync()

    b.restore()
    assert b.said() == a.said()


def test_a_compaction_is_no_fork_from_an_old_bookkeeping_branch(world, pair):
    a, b = pair
    b.append(b.line("cost-state"))
    b.sync()
    a.ask("second")
    a.sync()
    a.rewrite(b"".join(REWRITES["compacted"](a, a.read().splitlines(True))))
    a.sync()
    assert world.forks() == [["second"]]


@pytest.mark.parametrize("lost", [["second"], ["second", "third"]])
def test_an_older_copy_put_back_and_continued_is_a_fork(world, pair, lost):
    a, _ = pair
    backup = a.read()
    a.ask(*lost)
    a.sync()
    a.rewrite(backup, in_place=True)
    a.ask("instead")
    a.sync()
    assert world.forks() == [[*START, "instead"], [*START, *lost]]


def test_a_cli_that_started_just_before_a_fast_forward_forks(world, pair):
    a, b = pair
    b.ask("on b")
    b.sync()
    a.restore()
    a.append(a.message("user", "from the old leaf", parent="uuid-started"))
    a.sync()

    (sibling,) = b.restore().siblings
    assert b.said() == [*START, "on b"]
    assert b.said(sibling)[-1] == "from the old leaf"


def test_closing_such_a_cli_does_not_hide_the_other_hosts_turn(world, pair):
    a, b = pair
    b.ask("on b")
    b.sync()
    a.restore()
    a.append(a.line("last-prompt", leafUuid="uuid-started"))

    assert a.restore().siblings == ()
    assert b"last-prompt" not in a.read()


def test_a_copied_config_dir_uploads_only_what_is_new(world, pair):
    a, b = pair
    b.side_file("tasks/1.json").write_text("old")
    b.sync()
    a.restore()
    a.side_file("tasks/1.json").write_text("new")
    a.ask("on a")
    a.sync()
    before = len(commits(world))

    b.lose_state()
    b.sync()
    assert len(commits(world)) == before
    b.restore()
    assert b.side_file("tasks/1.json").read_text() == "new"


def test_a_deleted_task_goes_elsewhere_too_but_a_swept_folder_removes_nothing(pair):
    a, b = pair
    for name in ("1", "2"):
        a.side_file(f"tasks/{name}.json").write_text(name)
    a.sync()
    b.restore()
    a.side_file("tasks/1.json").unlink()
    a.sync()
    shutil.rmtree(a.side_file("tasks/2.json").parent)
    a.sync()

    for host in pair:
        host.restore()
        assert os.listdir(host.side_file("tasks/2.json").parent) == ["2.json"]


def test_a_torn_line_waits_while_the_file_is_written_and_goes_once_it_is_still(world, pair):
    a, b = pair
    line = a.message("user", "slow")
    a.append(line[:30])
    a.sync(Mode.LIVE)
    assert len(commits(world)) == 1
    world.time += 5
    a.sync(Mode.LIVE)
    b.restore()
    assert b.read().endswith(line[:30])

    a.append(line[30:])
    a.sync()
    b.restore()
    assert json.loads(b.read().splitlines()[-1])["cwd"] == str(b.project)


def test_a_13_mb_line_and_400_subagents_round_trip_in_few_requests(world, pair):
    a, b = pair
    a.ask("x" * 13_000_000)
    line = a.message("user", "hi")
    for number in range(400):
        a.side_file(f"session/subagents/agent-{number}.jsonl").write_bytes(line)
    a.sync()
    b.restore()

    assert len(commits(world)) <= 6
    assert b.read() == a.read().replace(bytes(a.project), bytes(b.project))
    agents = list(b.side_file("session/subagents/x").parent.iterdir())
    assert len(agents) == 400
    assert all(said(path.read_bytes()) == ["hi"] for path in agents)


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("has_forked", [False, True])
def test_a_restore_that_listed_before_the_daemon_pushed_changes_nothing(pair, is_live, has_forked):
    a, b = pair
    if has_forked:
        for text in ("on b", "deeper than a"):
            b.ask(text)
            b.sync()
    listed = find(a.host, SESSION)
    a.ask("pushed while the restore waits for the lock")
    a.sync()
    before = a.read()
    if is_live:
        claim(a.settings.claude_dir, SESSION)

    restored = restore(a.host, listed, Request(a.host.locator()))

    assert (restored.changed, a.read()) == (False, before)
