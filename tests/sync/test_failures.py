"""Crashes, lost replies, full disks and unreadable files."""

import contextlib
import errno
import itertools
import os
import stat
from unittest import mock

import pytest

from sessync.errors import SessionLiveError, SessyncError, StoreUnavailableError
from sessync.ops.status import read_status
from sessync.store import lookup, writer
from sessync.store.tree import load_tree
from sessync.sync.local import file_state
from sessync.sync.local.database import Database
from sessync.sync.local.scan import pending
from sessync.sync.pull import install
from sessync.sync.push import upload
from sessync.sync.push.flush import flush
from sessync.sync.push.plan import Mode
from tests.support.wait import wait_until
from tests.support.world import SESSION, Crash, World

OTHER = "5e551011-0000-4000-8000-000000000002"


def local_files(peer):
    return {p: p.read_bytes() for p in peer.settings.claude_dir.rglob("*") if p.is_file()}


@pytest.mark.parametrize("kind", ["crash", "fail"])
def test_a_push_cut_at_any_step_doubles_nothing_and_owes_its_card(tmp_path, kind):
    for step in itertools.count(1):
        with contextlib.closing(World(tmp_path / str(step))) as world:
            a = world.host("a")
            a.ask("one")
            a.sync()
            a.ask("two")
            try:
                with world.fault(step, kind):
                    a.sync()
                break
            except (Crash, StoreUnavailableError):
                a.restart()
            flush(a.host).raise_failure("sent")

            nodes = load_tree(world.objects()).nodes.values()
            assert [node.header.depth for node in nodes] == [1, 2]
            (card,) = lookup.read_cards(a.host.store, lookup.newest_first(a.host.store))
            assert card.summary.messages == 2
    assert step > 8


@pytest.mark.parametrize("kind", ["crash", "fail"])
def test_a_first_flush_of_many_cut_at_any_step_doubles_nothing(tmp_path, kind):
    ids = [f"{SESSION[:-1]}{number}" for number in range(8)]
    for step in itertools.count(1, 5):
        with contextlib.closing(World(tmp_path / str(step))) as world:
            a = world.host("a")
            for session in ids:
                a.ask("one", session=session)
            with contextlib.suppress(Crash, StoreUnavailableError), world.fault(step, kind):
                flush(a.host).raise_failure("sent")
                break
            a.restart()
            flush(a.host).raise_failure("sent")

            assert [len(world.segments(session)) for session in ids] == [1] * len(ids)
            cards = lookup.read_cards(a.host.store, lookup.newest_first(a.host.store))
            assert sorted(card.id for card in cards) == ids
    assert step > 20


def test_a_rewrite_cut_short_leaves_the_version_before_it(world, pair, monkeypatch):
    a, b = pair
    monkeypatch.setattr(writer, "COMMIT_BYTES", 600)
    monkeypatch.setattr(upload, "CHUNK_BYTES", 300)
    a.ask(*"abcdefgh")
    a.sync()
    before, count = a.said(), len(world.segments())
    a.rewrite(a.read().replace(b'"start"', b'"s***t"'))
    put = world.backend.put

    def put_one(name, data):
        if len(world.segments()) > count:
            raise StoreUnavailableError("down")
        put(name, data)

    with mock.patch.object(world.backend, "put", put_one), pytest.raises(StoreUnavailableError):
        a.sync()
    b.restore()
    assert b.said() == before

    a.sync()
    b.restore()
    assert b.said() == a.said()


def test_a_full_disk_during_restore_leaves_the_old_files_whole(pair):
    a, b = pair
    a.side_file("session/tool-results/r.txt").write_text("new")
    a.ask("more")
    a.sync()
    before = local_files(b)

    def full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with mock.patch("os.fsync", full), pytest.raises(OSError, match="No space"):
        b.restore()
    assert local_files(b) == before
    b.restore()
    assert b.said() == a.said()


def test_the_transcript_appears_last(world, pair, monkeypatch):
    a, _ = pair
    a.side_file("session/tool-results/r.txt").write_text("cited")
    a.side_file("tasks/1.json").write_text("{}")
    a.sync()
    c = world.host("c")
    c.host.db.count()
    order, replace = [], os.replace
    monkeypatch.setattr(os, "replace", lambda old, new: (order.append(new), replace(old, new)))

    c.restore()
    assert len(order) == 3
    assert order[-1] == c.path()


def test_a_write_during_a_restore_stops_it(world, pair):
    a, b = pair
    a.ask("on a")
    a.sync()
    b.host.on_progress = lambda _: b.ask("typed meanwhile")

    with pytest.raises(SessionLiveError):
        b.restore()
    assert b.said()[-1] == "typed meanwhile"


def test_a_write_in_the_instant_before_the_rename_is_kept(world, pair, monkeypatch):
    a, b = pair
    a.ask("on a")
    a.sync()
    replace = os.replace
    with monkeypatch.context() as patch:
        patch.setattr(install.os, "replace", lambda old, new: (b.ask("late"), replace(old, new)))
        b.restore()
    b.sync()
    assert sorted(fork[-1] for fork in world.forks()) == ["late", "on a"]


def test_a_local_file_that_the_store_never_had_is_kept_when_replaced(world, pair):
    a, _ = pair
    a.side_file("session/tool-results/r.txt").write_text("stored")
    a.sync()
    c = world.host("c")
    c.side_file("session/tool-results/r.txt").write_text("only here")

    c.restore()
    (kept,) = c.settings.claude_dir.glob("sessync-displaced/**/r.txt")
    assert kept.read_text() == "only here"


def test_an_unreadable_file_holds_up_nothing_else_and_fails_the_flush(world, pair, monkeypatch):
    a, _ = pair
    a.side_file("session/tool-results/locked.txt").write_text("x")
    a.ask("more")
    a.ask("another session", session=OTHER)
    real = upload.open_own

    def refuse(path):
        if path.name == "locked.txt":
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path)

    with monkeypatch.context() as patch:
        patch.setattr(upload, "open_own", refuse)
        patch.setattr(file_state, "open_own", refuse)
        outcome = flush(a.host)
    with pytest.raises(SessyncError, match=f"(?s)Permission denied.*Not sent: {SESSION}"):
        outcome.raise_failure("sent")
    assert world.forks()[0][-1] == "more"
    assert world.forks(OTHER) == [["another session"]]
    assert list(read_status(a.host).failing) == [SESSION]

    assert not flush(a.host).failed
    assert read_status(a.host).failing == {}


@pytest.mark.parametrize("restarts", [True, False])
def test_an_emptied_store_gets_everything_again(world, pair, restarts):
    a, _ = pair
    world.backend.objects.clear()
    if restarts:
        a.restart()
    flush(a.host).raise_failure("sent")
    assert world.forks() == [["start", "started"]]
    assert any(name.startswith("meta/") for name in world.backend.objects)


@pytest.mark.parametrize("mode", [Mode.LIVE, Mode.FINAL])
def test_a_session_whose_oldest_object_expired_is_uploaded_whole(world, pair, mode):
    a, _ = pair
    a.ask("two")
    a.sync()
    del world.backend.objects[world.segments()[0]]
    world.time += 3600 if mode is Mode.LIVE else 0
    a.ask("three")
    a.sync(mode)
    assert world.forks() == [a.said()]


def test_a_damaged_state_database_is_rebuilt(world, pair):
    a, _ = pair
    a.restart()
    (database,) = a.settings.state_dir.glob("*/state.db")
    database.write_bytes(b"not a database" * 100)
    a.ask("more")
    a.sync()
    assert world.forks() == [a.said()]
    assert len(world.segments()) == 2


def test_another_hosts_corrupt_commit_stops_no_push_here(world, pair):
    a, b = pair
    b.ask("on b")
    b.sync()
    world.backend.objects[world.segments()[-1]] = b"junk"
    a.ask("on a")
    a.restart()

    assert not flush(a.host).failed
    (branch,) = load_tree(world.objects()).conversations
    assert branch.summary.leaf == "uuid-on a"


def test_a_push_under_way_does_not_hide_that_the_store_was_emptied(world, pair, monkeypatch):
    a, _ = pair
    wait_until(lambda: a.sync() and not list(pending(a.host)))
    save = Database.save

    def empty_the_store_first(*arguments):
        monkeypatch.undo()
        world.backend.objects.clear()
        a.host.recheck_store()  # as another thread would, which holds no session's lock
        return save(*arguments)

    monkeypatch.setattr(Database, "save", empty_the_store_first)
    a.sync()
    flush(a.host).raise_failure("sent")
    assert world.forks() == [a.said()]


def test_all_that_a_restore_writes_is_synced_to_disk(world, pair, monkeypatch):
    a, _ = pair
    a.write_file("session/tool-results/r.txt", "stored")
    a.write_file("memory/topics/tabs.md", "tabs")
    flush(a.host)
    c, synced = world.host("c"), set()
    c.write_file("session/tool-results/r.txt", "only here")
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))

    c.restore()
    written = list(c.settings.claude_dir.rglob("*"))
    assert {"sessync-displaced", "tabs.md"} <= {path.name for path in written}
    unsynced = {path.name for path in written if path.stat().st_ino not in synced}
    assert unsynced <= {"projects", SESSION}  # Nothing was added to these two.


def test_a_restore_works_on_a_disk_that_cannot_sync_a_folder(world, pair, monkeypatch):
    def sync_files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", sync_files_only)
    c = world.host("c")
    c.restore()
    assert c.said() == pair[0].said()
