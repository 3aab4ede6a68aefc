"""What is brought for ``--continue`` and ``--resume``, and which transcript ends up the newest."""

import os
import shutil
from dataclasses import replace
from unittest import mock

import pytest

from sessync.claude.arguments import Wanted
from sessync.claude.entries import Entry, encode, title_line
from sessync.claude.files import TEAM_TASKS
from sessync.ops.fetch import fetch_for_shell
from tests.support.world import entries

ONE, TWO, THREE = (f"{n}e551011-0000-4000-8000-00000000000{n}" for n in (1, 2, 3))


def begin(peer, session, text, **fields):
    (entry,) = entries(peer.message("user", text, session))
    peer.append(encode(entry | fields), session)
    peer.answer(f"{text}!", session)


def fetch(peer, **wanted):
    peer.world.time += 1
    return fetch_for_shell(peer.host, Wanted(str(peer.project), **wanted))


def newest(peer):
    return max(peer.transcripts(), key=lambda path: path.stat().st_mtime).stem


@pytest.fixture
def hosts(world):
    return world.host("a"), world.host("b")


@pytest.mark.parametrize("cards_say", [True, False])
def test_continue_passes_over_teammates_and_in_a_terminal_over_scripts(hosts, cards_say):
    a, b = hosts
    begin(a, ONE, "typed", entrypoint="cli")
    begin(a, TWO, "scripted", entrypoint="sdk-cli")
    begin(a, THREE, "delegated", entrypoint="cli", teamName="crew")
    as_released = property(lambda _: mock.Mock(value=""))
    with mock.patch.object(Entry, "starter", Entry.starter if cards_say else as_released):
        a.sync()

    assert fetch(b, continues=True).id == ONE
    assert [path.stem for path in b.transcripts()] == [ONE]
    assert fetch(a, continues=True, interactive=False).id == newest(a) == TWO
    assert fetch(a, continues=True).id == ONE


def test_the_last_spoken_in_wins_whether_it_is_unsent_or_an_old_window_was_closed_since(hosts):
    a, b = hosts
    begin(b, ONE, "old")
    begin(a, TWO, "newer")
    a.sync()
    b.append(b.line("cost-state"), ONE)
    assert fetch(b, continues=True).id == newest(b) == TWO

    b.ask("unsent", session=ONE)
    b.append(b.line("cost-state"), TWO)
    assert fetch(b, continues=True).id == newest(b) == ONE


def test_one_that_was_restored_by_id_since_wins_and_a_fast_clock_wins_only_once(hosts):
    a, b = hosts
    begin(a, ONE, "older")
    begin(a, TWO, "newer")
    a.sync()
    a.world.time += 1
    b.restore(ONE)
    assert fetch(b, continues=True).id == ONE

    a.skew = 3600
    a.answer("from the future", TWO)
    a.sync()
    assert fetch(b, continues=True).id == TWO
    b.ask("spoken here since", session=ONE)
    assert fetch(b, continues=True).id == newest(b) == ONE


def test_the_side_of_a_fork_that_was_last_spoken_in_here_stays_the_one(hosts):
    a, b = hosts
    begin(a, ONE, "first")
    a.sync()
    b.restore(ONE)
    for peer in (b, a):
        peer.ask(f"on {peer.name}", session=ONE)
        peer.sync()

    fetched = fetch(b, continues=True)

    assert (fetched.id, b.said(ONE)[-1]) == (ONE, "on b")
    assert any("sessync settle" in line for line in fetched.news)
    (sibling,) = fetched.restored[0].siblings
    b.ask("on the other side", session=sibling)
    for _ in range(2):
        assert fetch(b, continues=True).id == newest(b) == sibling


def test_a_copy_that_is_behind_catches_up_and_nothing_is_said_of_one_that_is_not(hosts):
    a, b = hosts
    begin(a, ONE, "first")
    a.sync()
    fetch(b, continues=True)
    a.ask("second", session=ONE)
    a.sync()

    assert fetch(b, continues=True).news == [f"Restored {ONE} from a to {b.project}."]
    assert b.said(ONE)[-1] == "second"
    assert fetch(b, continues=True).news == []


def test_a_name_is_matched_whole_in_any_case_and_a_picker_gets_the_projects_sessions(hosts):
    a, b = hosts
    for session, title in ((ONE, "Fix login"), (TWO, "Fix login page"), (THREE, "Other")):
        begin(a, session, title)
        a.append(title_line(session, title), session)
    a.sync()

    assert fetch(b, resumes="fix", interactive=False).restored == []
    assert fetch(b, resumes=" fix LOGIN ").id == ONE
    assert len(b.transcripts()) == 1
    b.path(ONE).unlink()
    picked = fetch(b)
    assert (picked.id, picked.news) == ("", [])
    assert [path.stem for path in b.transcripts()] == [TWO, THREE]
    assert newest(b) == THREE
    assert fetch(b).restored == []


def test_another_checkouts_session_stays_there_and_an_excluded_project_gets_none(world):
    a, b = world.host("a"), world.host("b")
    for clone in (a.project, b.project, second := b.project.with_name("second")):
        (clone / ".git").mkdir(parents=True)
        (clone / ".git/HEAD").write_text("ref: refs/heads/main\n")
        (clone / ".git/config").write_text('[remote "origin"]\nurl = git@example.com:o/app\n')
    begin(a, ONE, "first")
    a.sync()
    settings, b.settings = b.settings, replace(b.settings, exclude=(str(b.project),))
    assert fetch(b, continues=True).id == ""
    b.restart()
    b.settings = settings
    kept = fetch(b, continues=True).transcript

    first, b.project = b.project, second
    passed_over = fetch(b, continues=True)

    assert passed_over.id == ""
    assert f"is in {first}" in passed_over.warnings[0]
    assert fetch(b, resumes=ONE).transcript == kept
    assert list(map(str, b.transcripts())) == [kept]


def test_a_teams_tasks_move_and_only_the_clis_own_deletion_removes_one(hosts):
    a, b = hosts
    begin(a, ONE, "first")
    for name in ("1.json", "2.json"):
        a.write_file(f"{TEAM_TASKS}/{name}", "{}", ONE)
    a.write_file("tasks/1.json", "{}", ONE)
    own, theirs = (peer.settings.claude_dir / f"tasks/session-{ONE[:8]}" for peer in hosts)
    a.sync()
    b.restore(ONE)
    assert sorted(os.listdir(theirs)) == ["1.json", "2.json"]

    (theirs / "1.json").unlink()
    b.sync()
    shutil.rmtree(theirs)  # As the sweep does
    b.sync()
    a.restore(ONE)

    assert os.listdir(own) == ["2.json"]


def test_a_fork_gets_the_tool_output_that_it_cites_but_none_of_another_project(world):
    a, b, other = world.host("a"), world.host("b"), world.host("c", "src/other")
    for peer, session, name in ((a, ONE, "kin.txt"), (other, THREE, "secret.txt")):
        begin(peer, session, "parent")
        peer.write_file(f"session/tool-results/{name}", "output", session)
        peer.sync()
    cited = (f"/x/{ONE}/tool-results/kin.txt", f"/x/{THREE}/tool-results/secret.txt")
    begin(a, TWO, f"Saved to: {' and '.join(cited)}.")
    a.sync()

    b.restore(TWO)

    assert os.listdir(b.path(TWO).with_suffix("") / "tool-results") == ["kin.txt"]
    stored = world.segments(TWO)
    b.sync()
    assert world.segments(TWO) == stored
