"""Exit 0, "Up to date" and a clean status are said only when they are true."""

import fcntl
import json
import os
import shutil
import sqlite3
import zlib
from pathlib import Path

import pytest

from sessync.service.client import call
from tests.support.desk import Session, settings_of
from tests.support.programs import require_program
from tests.support.wait import wait_until


def start(machine, text="hello", project="src/app"):
    return Session(settings_of(machine), machine.project(project)).say(text)


def status(machine):
    return json.loads(machine.sessync("status", "--json").stdout)


def empty(folder):
    for child in Path(folder).iterdir():
        shutil.rmtree(child)


@pytest.fixture
def a(machines):
    return machines()


@pytest.fixture
def b(machines):
    return machines()


def test_check_does_not_count_a_deleted_session(a):
    session = start(a)
    a.sessync("sync")
    a.sessync("delete", session.id, "--yes")
    assert "Checked 0 sessions" in a.sessync("check").stderr


def test_an_unused_prefix_is_named_with_no_word_of_a_disk(machines, bucket):
    said = machines(store=bucket).sessync("list").stderr
    assert f"There is no store at {bucket.url}. Check the address. " in said


def test_an_emptied_bucket_is_filled_again_and_called_new(machines, bucket):
    a = machines(store=bucket)
    session = start(a)
    a.sessync("sync")
    listed = bucket.client.list_objects_v2(Bucket=bucket.name)["Contents"]
    for entry in listed:
        bucket.client.delete_object(Bucket=bucket.name, Key=entry["Key"])

    assert session.id in a.sessync("sync", "--dry-run").stdout
    said = a.sessync("sync").stderr
    assert "is a new one" in said
    assert "of 1 session" in said
    assert machines(store=bucket).sessync("restore", session.id).stdout.strip() == session.id
    assert a.sessync("sync").stderr == "Up to date.\n"


@pytest.mark.parametrize("place", ["disk", "disk/store"])
def test_a_store_whose_disk_is_unmounted_is_waited_for(machines, tmp_path, place):
    a, disk = machines(store=tmp_path / place), tmp_path / "disk"
    session = start(a)
    a.sessync("sync")
    disk.rename(tmp_path / "away")
    disk.mkdir()

    session.say("while it was away")
    for command in (["sync"], ["restore", session.id, "--if-exists"]):
        refused = a.sessync(*command, check=False)
        assert (refused.returncode, "Mount its disk" in refused.stderr) == (4, True)
    disk.rmdir()  # It is still empty.
    (tmp_path / "away").rename(disk)
    a.sessync("sync")
    assert session.is_stored()


def test_a_directory_store_that_is_emptied_or_gone_for_good_starts_anew(a):
    session, store = start(a), a.env["SESSYNC_STORE"]
    a.sessync("sync")
    empty(store)
    assert "is a new one" in a.sessync("sync").stderr
    assert session.is_stored()

    shutil.rmtree(store)
    assert a.sessync("sync", check=False).returncode == 4
    a.sessync("init")
    a.sessync("sync")
    assert session.is_stored()


def test_cards_that_a_file_syncer_brings_hours_late_are_followed(machines, tmp_path):
    a, b = machines(store=tmp_path / "there"), machines(env={"SESSYNC_POLL_SECONDS": "0.1"})
    first = start(a)
    a.sessync("sync")
    shutil.copytree(tmp_path / "there", tmp_path / "store")
    b.project()
    with b.daemon():
        wait_until(lambda: b.transcripts(first.id))
        late = start(a)
        a.sessync("sync")
        for card in (tmp_path / "there/catalog/feed").glob(f"*{late.id}"):
            order, uploaded, rest = card.name.split("-", 2)
            hours = 5 * 3_600_000
            card.rename(card.with_name(f"{int(order) + hours}-{int(uploaded) - hours}-{rest}"))
        shutil.copytree(tmp_path / "there", tmp_path / "store", dirs_exist_ok=True)
        wait_until(lambda: b.transcripts(late.id))


def damage_later_pages(database):
    with sqlite3.connect(database) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    db.close()
    with database.open("r+b") as file:
        file.seek(4096)
        file.write(b"\xa5" * (database.stat().st_size - 4096))


@pytest.mark.parametrize(
    "mishap", [lambda db: shutil.rmtree(db.parents[1]), Path.unlink, damage_later_pages]
)
def test_state_that_is_lost_under_a_running_daemon_is_rebuilt(a, mishap):
    session = start(a)
    (memory := session.path.with_name("memory")).mkdir()
    store = Path(a.env["SESSYNC_STORE"])
    a.sessync("sync")
    with a.daemon():
        mishap(next(a.home.glob(".local/state/sessync/*/state.db")))
        a.sessync("status")
        wait_until(lambda: call(settings_of(a), "GET", "/healthz"))
        wait_until(lambda: call(settings_of(a), "GET", "/v1/status")["sessions"] == 1)
        (memory / "MEMORY.md").write_text("noted afterwards")
        wait_until(lambda: list(store.glob("memory/*/*")))
        session.say("afterwards").wait_until_stored()
        wait_until(lambda: status(a)["sessions"] == 1)
        assert a.sessync("daemon", check=False).returncode == 1
    assert len(list(store.glob("sessions/*/*-root-*"))) == 1


def test_a_wait_for_a_lock_is_said(a):
    session = start(a)
    a.sessync("sync")
    session.say("more")
    (lock,) = a.home.glob(
        f".local/state/*/*/locks/session-{zlib.crc32(session.id.encode()) % 1024}"
    )
    with lock.open("ab") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with (log := a.root / "log").open("w") as stderr:
            process = a.popen("sessync", "sync", stderr=stderr)
        try:
            wait_until(lambda: "waiting for a lock" in log.read_text())
        finally:
            held.close()
            assert process.wait(60) == 0


def link_elsewhere(folder, target):
    target.mkdir()
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.symlink_to(target)


def test_a_project_folder_that_is_a_symlink_is_mirrored_and_restored(a, b, tmp_path):
    session = Session(settings_of(a), a.project())
    link_elsewhere(session.path.parent, tmp_path / "of-a")
    link_elsewhere(Session(settings_of(b), b.project()).path.parent, tmp_path / "of-b")
    session.say("hello")
    session.path.with_name("memory").mkdir()
    (session.path.with_name("memory") / "MEMORY.md").write_text("noted")
    a.sessync("sync")

    b.sessync("restore", session.id)
    assert b"hello" in (tmp_path / "of-b" / session.path.name).read_bytes()
    assert (tmp_path / "of-b/memory/MEMORY.md").read_text() == "noted"


def test_a_folder_with_two_names_holds_one_copy(a):
    session = start(a)
    a.sessync("sync")
    moved = session.path.parent.rename(session.path.parent.with_name("-moved"))
    session.path.parent.symlink_to(moved)
    session.say("through the link")

    a.sessync("restore", session.id, "--cwd", a.project())
    assert session.is_stored()
    assert status(a)["sessions"] == 1


def test_a_symlink_that_is_not_followed_is_named(a, tmp_path):
    link_elsewhere(start(a).path.with_name("memory"), tmp_path / "notes")
    assert "memory is a symlink" in a.sessync("sync").stderr
    assert "memory is a symlink" in status(a)["warnings"][0]


def without_privileges(machine, *args):
    """Root reads everything, unless it gives that up."""
    drop = "-dac_override,-dac_read_search"
    prefix = () if os.geteuid() else (require_program("setpriv"), "--bounding-set", drop)
    return machine.run(
        *prefix, shutil.which("sessync", path=machine.env["PATH"]), *args, check=False
    )


@pytest.mark.parametrize("shut", ["projects/-root-app", "file-history", "plans", "OWN"])
def test_what_is_unreadable_is_named_and_affects_nothing_else(a, b, shut):
    theirs, own = start(a, "from a"), start(b, "from b", "src/other")
    a.sessync("sync")
    culprit = own.path.with_suffix("") if shut == "OWN" else b.claude_dir / shut
    culprit.mkdir(mode=0)
    try:
        sent = without_privileges(b, "sync")
        assert (sent.returncode, str(culprit) in sent.stderr) == (1, True)
        assert own.is_stored()
        assert without_privileges(b, "restore", theirs.id).returncode == 0
        (failure,) = json.loads(without_privileges(b, "status", "--json").stdout)[
            "failing"
        ].values()
        assert str(culprit) in failure["message"]
    finally:
        culprit.chmod(0o700)
    b.sessync("sync")
    assert status(b)["failing"] == {}


def test_the_original_is_updated_and_not_a_spare_copy(a, b):
    session = start(a)
    a.sessync("sync")
    spare = session.path.parent.with_name(f"{session.path.parent.name}--claude-worktrees-x")
    spare.mkdir()
    shutil.copy(session.path, spare)
    b.sessync("restore", session.id, "--cwd", b.project())
    with b.transcript(session.id).open("ab") as file:
        file.write(b'{"type":"user","uuid":"new","message":{"role":"user","content":"on b"}}\n')
    b.sessync("sync")

    (restored,) = json.loads(a.sessync("restore", session.id, "--json").stdout)
    assert restored["transcript"] == str(session.path)
    assert b"on b" in session.path.read_bytes()


def test_a_secret_that_is_edited_out_leaves_the_title_and_its_return_is_announced(a, b):
    session = start(a, "the password is hunter2")
    a.sessync("sync")
    b.sessync("restore", session.id, "--cwd", b.project())
    session.path.write_bytes(session.path.read_bytes().replace(b"hunter2", b"gone"))
    a.sessync("sync")
    assert "hunter2" not in a.sessync("list", "--json").stdout

    with b.transcript(session.id).open("ab") as file:
        file.write(b'{"type":"user","uuid":"new","message":{"role":"user","content":"on b"}}\n')
    b.sessync("sync")
    assert "edited out is back" in a.sessync("restore", session.id).stderr
    assert "edited out is back" in status(a)["warnings"][0]


def test_a_deleted_session_is_not_up_to_date_and_can_be_stored_again(a):
    session = start(a)
    a.sessync("sync")
    a.sessync("delete", session.id, "--yes")
    refused = a.sessync("sync", session.id, check=False)
    assert (refused.returncode, "was deleted" in refused.stderr) == (3, True)
    assert f"sessync sync --again {session.id}" in refused.stderr

    a.sessync("sync", "--again", session.id)
    assert session.is_stored()
    shutil.rmtree(a.home / ".local/state")
    assert a.sessync("sync", session.id).stderr == "Up to date.\n"


def test_an_excluded_session_is_not_up_to_date(a):
    session, config = start(a), a.home / "config.yaml"
    config.write_text("exclude: ~/src/app")
    refused = a.sessync("sync", session.id, "--config", config, check=False)
    assert (refused.returncode, "leaves out" in refused.stderr) == (2, True)
