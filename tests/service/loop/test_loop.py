import errno
import os
import shutil
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest
from msgspec import structs
from watchdog.events import EventsLostEvent
from watchdog.observers.api import BaseObserver

from sessync import log
from sessync.backends.directory import DirectoryBackend
from sessync.errors import SessyncError, StoreUnavailableError
from sessync.ops.status import read_status
from sessync.service.loop import dispatcher, loop
from sessync.service.loop.loop import Mirroring
from sessync.service.loop.schedule import MAX_NEWCOMERS, Timing
from sessync.service.loop.watcher import Watcher
from sessync.sync.local.host import Host
from sessync.sync.push.flush import flush
from tests.support.desk import Session, settings_of
from tests.support.wait import wait_until

NEVER = 3600
QUICK = Timing(debounce=0.01, pace=0.05, revisit=0.1, quiet=0.5, tick=0.05, scan=0.1)
EVENTS_ONLY = structs.replace(QUICK, quiet=NEVER, scan=NEVER)


class Link(DirectoryBackend):
    """Calls ``before`` with the name in each PUT and LIST."""

    def before(self, name):
        pass

    def cut(self):
        def refuse(_name):
            raise StoreUnavailableError("The link is down.")

        self.before = refuse

    def mend(self):
        del self.before

    def put(self, name, data):
        self.before(name)
        super().put(name, data)

    def list(self, prefix, **options):
        self.before(prefix)
        return super().list(prefix, **options)


class Rig:
    def __init__(self, machine):
        self.settings, self.project = settings_of(machine), machine.project()
        self.link, self.skew = Link(Path(self.settings.store)), 0
        self.loop = None

    def session(self):
        return Session(self.settings, self.project)

    def start(self, timing=QUICK, *, follow=False, **changes):
        settings = replace(self.settings, **changes)
        self.host = Host(settings, backend=self.link, clock=lambda: time.time() + self.skew)
        self.loop = Mirroring(self.host, timing=timing, follow=follow)
        self.loop.start()
        return self.loop

    def start_watching(self, timing=EVENTS_ONLY):
        """Return once the first scan is over, so that only events can bring news."""
        first = self.session().say("first")
        self.start(timing)
        first.wait_until_stored()
        return first


@pytest.fixture
def rig(machines):
    rig = Rig(machines())
    yield rig
    if rig.loop:
        rig.loop.halt()


@pytest.fixture
def warnings(monkeypatch):
    seen = []
    monkeypatch.setattr(log, "warning", lambda event, **facts: seen.append(f"{event} {facts}"))
    return seen


def test_events_bring_new_sessions_side_files_and_memory(rig):
    session = rig.start_watching()
    rig.session().say("second").wait_until_stored()
    for logical in ("session/subagents/agent-a.jsonl", "memory/MEMORY.md"):
        path = rig.host.claude.path(session.local, logical)
        path.parent.mkdir(parents=True)
        path.write_bytes(b"{}\n")
    wait_until(lambda: session.stored("session/subagents/agent-a.jsonl") == b"{}\n")
    wait_until(lambda: rig.link.list("memory/").names)


def test_a_config_dir_that_does_not_exist_yet_is_waited_for(rig):
    rig.start(EVENTS_ONLY).health.tried.wait()
    assert not rig.settings.claude_dir.exists()
    rig.session().say("hello").wait_until_stored()


def test_events_come_again_after_the_root_is_deleted_and_remade(rig):
    gone = rig.start_watching()
    shutil.rmtree(rig.settings.claude_dir)
    for text in ("found by the scan", "found by an event"):
        rig.session().say(text).wait_until_stored()
    assert b"first" in gone.stored()


@pytest.mark.parametrize("name", [".", "projects"])
def test_the_config_dir_or_its_projects_may_be_a_symlink(rig, tmp_path, name):
    link = rig.settings.claude_dir / name
    link.parent.mkdir(exist_ok=True)
    (tmp_path / "elsewhere").mkdir()
    link.symlink_to(tmp_path / "elsewhere")
    rig.start_watching()
    rig.session().say("second").wait_until_stored()


def test_events_come_from_a_project_folder_that_is_a_symlink(rig, tmp_path):
    folder = rig.session().path.parent
    folder.parent.mkdir(parents=True)
    (tmp_path / "elsewhere").mkdir()
    folder.symlink_to(tmp_path / "elsewhere")
    rig.start_watching()
    rig.session().say("second").wait_until_stored()


def test_a_store_that_is_unmounted_meanwhile_gets_nothing_written_in_its_place(rig, tmp_path):
    session, store = rig.start_watching(QUICK), Path(rig.settings.store)
    wait_until(lambda: not rig.loop.unsent(everywhere=True))
    store.rename(tmp_path / "away")
    session.say("while it was away")
    wait_until(lambda: not rig.loop.health.is_up)
    assert not store.exists()
    (tmp_path / "away").rename(store)
    session.wait_until_stored()


def test_lost_events_set_off_a_scan(rig, monkeypatch):
    rig.start_watching()
    handle, watchers = Watcher.on_any_event, []
    monkeypatch.setattr(Watcher, "on_any_event", lambda watcher, _: watchers.append(watcher))
    missed = rig.session().say("missed")
    handle(wait_until(lambda: watchers)[0], EventsLostEvent(""))
    missed.wait_until_stored()


def test_a_session_in_use_needs_neither_events_nor_scans(rig, monkeypatch):
    monkeypatch.setattr(Watcher, "on_any_event", lambda *_: None)
    rig.start_watching().say("unannounced").wait_until_stored()


def test_at_the_inotify_limit_it_names_the_remedy_and_scans(rig, monkeypatch, warnings):
    def refuse(_):
        raise OSError(errno.ENOSPC, "inotify watch limit reached")

    monkeypatch.setattr(BaseObserver, "start", refuse)
    rig.start_watching()
    rig.session().say("second").wait_until_stored()
    (warning,) = warnings
    assert "sysctl -w fs.inotify.max_user_watches=" in warning


def test_a_torn_line_is_sent_once_the_file_is_still(rig):
    rig.start_watching().append(b'{"type":"us').wait_until_stored()


def test_a_quiet_session_is_settled_and_then_costs_only_polls(rig):
    session = rig.session().say("hello")
    rig.start(follow=True, poll_seconds=0.05)
    session.wait_until_stored()
    session.say("again").wait_until_stored()
    wait_until(lambda: not rig.loop.unsent(everywhere=True))
    asked = []
    rig.link.before = asked.append
    wait_until(lambda: len(asked) > 15)
    assert set(asked[3:]) == {"catalog/feed/"}
    assert rig.loop.lag() == 0


def test_it_polls_at_once_when_asked_or_when_claude_is_opened_in_a_new_folder(rig):
    asked = []
    rig.link.before = asked.append
    rig.start(follow=True, poll_seconds=NEVER)
    # A start may poll twice: when its thread begins, and when the store first answers.
    for _ in range(3):
        rig.loop.poll_now()
        wait_until(lambda: "catalog/feed/" in asked)
        asked.clear()
    (rig.settings.home / ".claude.json").write_text('{"projects": {"/new": {}}}')
    wait_until(lambda: "catalog/feed/" in asked)


def test_a_flood_of_sessions_is_mirrored_whole(rig):
    rig.start_watching()
    flood = [rig.session().say("copied") for _ in range(MAX_NEWCOMERS + 40)]
    wait_until(lambda: len(rig.link.list("sessions/", shallow=True).names) == len(flood) + 1, 90)


def test_a_stuck_backlog_and_stuck_uploads_starve_no_live_session(rig, monkeypatch):
    monkeypatch.setattr(dispatcher, "SLOTS", 2)
    old, huge = rig.session().say("old"), [rig.session().say("huge") for _ in range(2)]
    os.utime(old.path, (1e9, 1e9))
    stuck, release = set(), threading.Event()

    def hold(name):
        for session in (old, *huge):
            if session.id in name:
                stuck.add(session.id)
                release.wait()

    rig.link.before = hold
    rig.start(EVENTS_ONLY)
    try:
        wait_until(lambda: len(stuck) == 3)
        rig.session().say("live").wait_until_stored()
        assert rig.loop.is_alive()
    finally:
        release.set()
    old.wait_until_stored()


def test_it_catches_up_by_itself_after_an_outage(rig):
    session = rig.start_watching()
    rig.link.cut()
    session.say("offline")
    wait_until(lambda: not rig.loop.health.is_up)
    new = rig.session().say("also offline")
    assert rig.loop.lag() > 0
    wait_until(lambda: "" in read_status(rig.host).failing)

    rig.link.mend()
    session.wait_until_stored()
    new.wait_until_stored()
    wait_until(lambda: not read_status(rig.host).failing)


def test_an_emptied_store_is_filled_again(rig, monkeypatch):
    monkeypatch.setattr("sessync.service.loop.store_health._TRUST_SECONDS", 0)
    idle = rig.start_watching(QUICK)
    wait_until(lambda: not rig.loop.unsent(everywhere=True))
    for folder in Path(rig.settings.store).iterdir():
        shutil.rmtree(folder)
    rig.session().say("new").wait_until_stored()
    idle.wait_until_stored()


@pytest.mark.parametrize("is_old", [False, True])
def test_a_bug_in_one_session_costs_the_others_nothing(rig, warnings, is_old):
    poisoned, *sound = (rig.session().say("hello") for _ in range(4))
    for session in (poisoned, *sound) if is_old else ():
        os.utime(session.path, (1e9, 1e9))

    def trip(name):
        if poisoned.id in name:
            raise KeyError("private words")

    rig.link.before = trip
    rig.start()
    for session in sound:
        session.wait_until_stored()
    wait_until(lambda: any("KeyError" in warning for warning in warnings))
    assert "private words" not in str(warnings)
    rig.loop.halt()
    sound[0].say("last")
    with pytest.raises(SessyncError, match=f"Unsent: .* {poisoned.id}"):
        rig.loop.stop(30)
    assert sound[0].is_stored()


def test_it_polls_at_once_after_a_wake_from_sleep(rig, machines):
    polls = []
    rig.link.before = lambda name: name == "catalog/feed/" and polls.append(name)
    rig.start(follow=True, poll_seconds=NEVER)
    wait_until(lambda: polls)
    other = machines()
    session = Session(settings_of(other), other.project()).say("while it slept")
    flush(Host(settings_of(other)))
    rig.skew = 600
    wait_until(lambda: rig.host.claude.copies_of(session.id))


def test_stop_retries_until_the_store_is_back(rig):
    session, refusals = rig.session().say("hello"), []

    def refuse_at_first(name):
        refusals.append(name)
        if len(refusals) < 4:
            raise StoreUnavailableError("The link is down.")

    rig.link.before = refuse_at_first
    rig.start().stop(60)
    assert session.is_stored()


def test_stopping_offline_with_nothing_unsent_is_no_failure(rig):
    rig.session().say("hello")
    rig.start()
    wait_until(lambda: not rig.loop.unsent(everywhere=True))
    rig.link.cut()
    assert rig.loop.stop(NEVER).warnings == []


def test_a_stalled_loop_is_not_alive(rig, monkeypatch):
    monkeypatch.setattr(loop, "_STALLED_SECONDS", 0.3)
    release = threading.Event()
    monkeypatch.setattr(dispatcher.Dispatcher, "stat_recent", lambda _: release.wait())
    rig.start()
    wait_until(lambda: not rig.loop.is_alive())
    release.set()
    wait_until(rig.loop.is_alive)
