"""Sessions with dead branches, siblings or several local copies, and odd config dirs."""

import contextlib
import json
import os
import shutil

import pytest

from sessync.claude import files as claude_files
from sessync.claude.entries import title_line
from sessync.errors import AccessDeniedError, DamagedError, SessionLiveError, SessyncError
from sessync.ops.check import check
from sessync.ops.delete import delete
from sessync.ops.status import read_status
from sessync.store import writer
from sessync.sync.find import Query, list_sessions
from sessync.sync.pull.restore import Request
from sessync.sync.pull.restore_all import restore_all
from sessync.sync.push.flush import flush
from sessync.sync.push.plan import Mode
from sessync.sync.push.session import push
from tests.support.world import SESSION, entries, find

START = ["start", "started"]
RESULT = "session/tool-results/out.txt"
OTHER = "5e551011-0000-4000-8000-000000000002"


def fork(a, b):
    a.ask("on a")
    b.ask("on b")
    a.sync()
    b.sync()


def compact(peer):
    leaf = [entry["uuid"] for entry in entries(peer.read()) if "uuid" in entry][-1]
    peer.rewrite(peer.line("system", subtype="compact_boundary", logicalParentUuid=leaf))
    peer.ask("after compaction")


def open_in_cli(peer):
    claim = peer.settings.claude_dir / "sessions" / "1.json"
    claim.parent.mkdir(exist_ok=True)
    with open("/proc/self/stat") as stat:
        started = stat.read().rpartition(")")[2].split()[19]
    claim.write_text(json.dumps({"pid": os.getpid(), "sessionId": SESSION, "procStart": started}))


def test_a_fast_forward_over_a_rewrite_does_not_count_added_lines(world, pair):
    a, b = pair
    b.append(title_line(SESSION, "named on b"))
    b.sync()
    a.ask("one")
    a.sync()
    a.restore()  # Adds the carried title, which the next line buries.
    a.ask("two")
    a.sync()
    b.restore()
    b.ask("three")
    b.answer("dropped")
    b.sync()
    b.rewrite(b.read().removesuffix(b.read().splitlines(keepends=True)[-1]))
    b.sync()

    a.restore()

    assert a.said() == [*START, "one", "two", "three"]


def test_a_sibling_with_no_state_is_uploaded_before_it_is_replaced(world, pair):
    a, b = pair
    fork(a, b)
    (sibling,) = a.restore().siblings
    a.ask("unsent", session=sibling)
    a.lose_state()
    push(a.host, a.local(), Mode.FINAL)  # As a hook or `sync ID` does.

    a.restore()

    assert "unsent" in a.said(sibling)


def test_a_second_copy_is_not_removed_while_the_session_is_live(world, pair):
    a, _ = pair
    first = a.path()
    second = first.parent.with_name("-z-elsewhere") / first.name
    second.parent.mkdir()
    shutil.copy(first, second)
    a.touch(second)
    a.touch(first)
    open_in_cli(a)

    with contextlib.suppress(SessionLiveError):
        a.restore()

    assert (first.exists(), second.exists()) == (True, True)


def test_a_whole_upload_makes_up_for_a_dead_branch_from_before_a_compaction(world, pair):
    a, b = pair
    b.append(b.line("cost-state"))
    b.sync()
    a.ask("more")
    a.sync()
    compact(a)
    a.sync()
    b.restore()
    del world.backend.objects[world.segments()[0]]
    a.restart()
    a.ask("goes on")

    a.sync()
    for peer in pair:
        check(peer.host, repair=True)

    c = world.host("c")
    c.restore()
    assert c.said() == a.said()


def test_a_damaged_session_stays_deleted(world, pair):
    a, b = pair
    a.ask("secret")
    a.sync()
    del world.backend.objects[world.segments()[0]]
    delete(b.host, find(b.host, SESSION))

    a.lose_state()
    a.sync()

    assert world.segments() == []


def test_looking_at_an_old_version_does_not_rename_the_session(world, pair):
    a, _ = pair
    version = world.commits()[-1]
    a.ask("more")
    a.sync()
    old = a.restore(at=version)
    shown = entries(a.read(old.id))[-1]["customTitle"]
    a.append(title_line(old.id, shown), old.id)  # The CLI writes its title again when it exits.

    a.sync()
    a.restore()

    assert b"(version " not in a.read()


def test_status_shows_an_unsent_compaction(world, pair):
    a, _ = pair
    a.answer("x" * 2000)
    a.sync()

    compact(a)

    assert [item.id for item in read_status(a.host).unsent] == [SESSION]


@pytest.mark.parametrize("odd", ["transcript", "folder", "side file"])
def test_a_name_that_is_not_utf_8_holds_up_nothing_else(world, pair, odd):
    a, _ = pair
    name = os.fsdecode(b"caf\xe9")
    path = {
        "transcript": a.path().with_name(f"{name}.jsonl"),
        "folder": a.path().parent.with_name(name) / f"{OTHER}.jsonl",
        "side file": a.side_file(f"session/tool-results/{name}"),
    }[odd]
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"{}\n")
    a.ask("more")

    flush(a.host)

    assert world.forks() == [[*START, "more"]]


def test_a_dead_branch_does_not_make_every_fast_forward_download_everything(world, pair):
    a, b = pair
    b.append(b.line("cost-state"))
    b.sync()
    a.ask(os.urandom(200_000).hex())
    a.sync()
    b.restore()
    a.ask("short")
    a.sync()
    b.restart()

    b.restore()

    assert b.host.backend.bytes_received < 20_000


def test_restoring_all_does_not_look_in_every_folder_for_every_session(world, monkeypatch):
    a, b = world.host("a"), world.host("b")
    for number in range(20):
        a.ask("hello", session=f"5e551011-0000-4000-8000-{number:012}")
    a.sync()
    for number in range(300):
        (b.settings.claude_dir / "projects" / f"-p{number}").mkdir(parents=True)
    looks, stat_file = [], claude_files._stat_file
    monkeypatch.setattr(claude_files, "_stat_file", lambda p: looks.append(p) or stat_file(p))

    restore_all(b.host, Request(b.host.locator()))

    assert len(looks) < 1000


def test_a_first_upload_cut_short_is_not_restored_as_an_empty_session(world, monkeypatch):
    a, b = world.host("a"), world.host("b")
    a.ask("start")
    a.write_file(RESULT, "x" * 900)
    monkeypatch.setattr(writer, "COMMIT_BYTES", 1000)
    put = world.backend.put

    def put_only_the_root(name, data):
        if name.startswith("sessions/") and "-root-" not in name:
            raise AccessDeniedError("The credentials have expired.")
        put(name, data)

    monkeypatch.setattr(world.backend, "put", put_only_the_root)
    with pytest.raises(AccessDeniedError):
        a.sync()

    with pytest.raises(SessyncError):
        b.restore()


@pytest.mark.parametrize("how", ["a stub", "an older copy continued"])
def test_a_branch_that_a_host_has_left_keeps_its_witness(world, pair, how):
    a, _ = pair
    older = a.read()
    a.ask("precious")
    a.answer("indeed")
    a.sync()
    newest = world.segments()[-1]
    a.rewrite(a.line("last-prompt") if how == "a stub" else older)
    if how != "a stub":
        a.ask("another way")
    a.sync()

    del world.backend.objects[newest]

    with pytest.raises(DamagedError):
        world.host("c").restore()


def test_a_stub_does_not_replace_the_session_s_card(world, pair):
    a, b = pair
    a.rewrite(a.line("last-prompt"))

    a.sync()

    assert [card.summary.messages for card in list_sessions(b.host, Query())] == [2]


@pytest.mark.parametrize("how", ["edited", "dropped"])
def test_closing_the_old_cli_does_not_undo_a_rewrite(world, pair, how):
    a, b = pair
    b.append(b.line("cost-state"))
    b.sync()
    first, second = a.read().splitlines(keepends=True)
    edited = second.replace(b'"content":"started"', b'"content":"redacted"')
    a.rewrite(first + edited if how == "edited" else first)
    a.sync()
    wanted = a.said()

    a.restore()

    assert a.said() == wanted


def test_repair_keeps_sound_objects_whose_lines_no_version_has(world, pair):
    a, _ = pair
    a.ask("only in the store after the compaction")
    a.sync()
    holder = world.segments()[-1]
    compact(a)
    a.sync()
    del world.backend.objects[world.segments()[0]]

    check(a.host, repair=True)

    assert holder in world.backend.objects
