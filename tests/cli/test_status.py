"""``status`` says first what needs doing, and what a follower could not place."""

import json
from dataclasses import replace

import pytest

from sessync.errors import StoreUnavailableError
from sessync.sync.local.batch import record
from sessync.sync.pull.follow import Follower
from tests.support.browsing import data_of, forked, sessync
from tests.support.desk import claim
from tests.support.machine import Machine
from tests.support.world import SESSION

SHORT = SESSION[:8]


def to_do(peer):
    """The first part of the summary, with single spaces."""
    return " ".join(sessync(peer, "status").stdout.partition("\n\n")[0].split())


@pytest.fixture
def clone(tmp_path):
    git = Machine(tmp_path / "git").git

    def make(folder):
        folder.mkdir(parents=True, exist_ok=True)
        git("init", cwd=folder)
        git("remote", "add", "origin", "https://example.com/team/app", cwd=folder)
        return folder

    return make


@pytest.fixture
def strangers(world, clone):
    """The desktop has the laptop's project at another path, and has never run Claude there."""
    laptop, desktop = world.host("laptop"), world.host("desktop", "code/checkout")
    clone(laptop.project)
    clone(desktop.project)
    laptop.ask("Fix the login")
    laptop.sync()
    return laptop, desktop


def open_claude(peer, *folders):
    state = {"projects": {str(folder): {} for folder in folders}}
    (peer.settings.home / ".claude.json").write_text(json.dumps(state))


def test_with_nothing_to_do_it_says_so_and_names_the_hosts(world, pair):
    a, b = pair
    assert to_do(b) == "Nothing is known to need doing."
    assert data_of(b, "status")["hosts"] == {"a": pytest.approx(world.time, abs=1)}
    world.time += 3600
    b.ask("later")
    b.sync()
    Follower(a.host).poll()
    assert data_of(a, "status")["hosts"] == {"b": pytest.approx(world.time, abs=1)}
    assert "b  last heard" in sessync(a, "status").stdout


def test_unsent_and_failing_sessions_have_titles_that_stay_text(world):
    a = world.host("a")
    a.ask("Fix the \x1b[2Jlogin")
    record(a.host, SESSION, StoreUnavailableError("The link is down."))
    assert to_do(a).startswith(f'Failing The link is down. {SHORT} "Fix the login" Unsent')
    assert to_do(a).endswith("Send it with: sessync sync")
    assert list(data_of(a, "status")["titles"]) == [SESSION]


def test_a_fork_has_each_sides_host_and_last_prompt(world):
    laptop, _ = forked(world)
    (sibling,) = laptop.restore().siblings
    laptop.append(laptop.line("cost-state"), sibling)
    laptop.answer("x" * 100_000)
    laptop.sync()
    assert to_do(laptop) == (
        f'Forks {SHORT} "start" has 2 sides here {SHORT} laptop just now "on-laptop" '
        f'{sibling[:8]} desktop just now "on-desktop" To choose: sessync settle {SHORT} HOST'
    )
    claim(laptop.settings.claude_dir, SESSION)
    sessync(laptop, "settle", SHORT, "desktop")
    assert to_do(laptop).startswith(f'Behind {SHORT} "start" was settled for another side.')


def test_an_open_session_that_has_gone_on_elsewhere_is_named(pair):
    a, b = pair
    claim(a.settings.claude_dir, SESSION)
    b.ask("more")
    b.sync()
    Follower(a.host).poll()
    assert to_do(a).startswith(f'Behind {SHORT} "start" has gone on at b.')


def test_the_command_for_a_session_with_no_place_brings_its_project(strangers, monkeypatch):
    laptop, desktop = strangers
    laptop.ask("Add retries", session="second")
    laptop.sync()
    follower = Follower(desktop.host)
    assert follower.poll() == []
    said, command = to_do(desktop).split(" In its folder here, run: sessync ")
    assert said.startswith(f"No place 2 sessions from {laptop.project} (example.com/team/app) on")
    assert f'{SHORT} "Fix the login"' in said

    monkeypatch.chdir(desktop.project)
    sessync(desktop, *command.split())
    assert [session["id"] for session in data_of(desktop, "status")["no_place"]] == [SESSION]
    follower.reconsider()
    assert follower.poll() == [SESSION]
    assert data_of(desktop, "status")["no_place"] == []


def test_a_clone_is_found_among_the_folders_that_claude_was_opened_in(strangers):
    _, desktop = strangers
    follower = Follower(desktop.host)
    for text in ("", "[]", '{"projects": 3}', '{"projects": {"\\u0000": {}, "/gone": 1}}'):
        (desktop.settings.home / ".claude.json").write_text(text)
        follower.reconsider()
        assert follower.poll() == []
    open_claude(desktop, desktop.project)
    follower.reconsider()
    assert follower.poll() == [SESSION]


def test_a_clone_with_sessions_beats_one_that_was_only_opened(strangers, clone):
    _, desktop = strangers
    open_claude(desktop, desktop.project, clone(desktop.project.with_name("another")))
    follower = Follower(desktop.host)
    assert follower.poll() == []
    assert to_do(desktop).count("2 checkouts here") == 1
    desktop.ask("own", session="own")
    follower.reconsider()
    assert follower.poll() == [SESSION]
    assert desktop.path().parent == desktop.path("own").parent


def test_a_doubt_is_shown_with_the_rule_that_ends_it(world, strangers):
    laptop, _ = strangers
    mirror, git = world.host("mirror"), Machine(world.root / "more").git
    git("init", cwd=mirror.project)
    git("remote", "add", "origin", "https://example.org/other/app", cwd=mirror.project)
    assert Follower(mirror.host).poll() == []
    assert f"add the remap rule {laptop.project}={mirror.project}" in to_do(mirror)


def test_an_excluded_or_old_session_needs_no_place(world, strangers):
    _, desktop = strangers
    follower = Follower(desktop.host)
    follower.poll()
    world.time += 15 * 86400
    follower.poll()
    assert data_of(desktop, "status")["no_place"] == []

    world.time -= 15 * 86400
    picky = world.host("picky", "elsewhere")
    picky.settings = replace(picky.settings, exclude=("app",))
    Follower(picky.host).poll()
    assert data_of(picky, "status")["no_place"] == []
