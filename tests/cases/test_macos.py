"""With the macOS behaviours switched in, on a disk that ignores case and how accents are coded."""

import errno
import fcntl
import os

import pytest

from sessync.backends.directory import DirectoryBackend
from sessync.errors import StoreUnavailableError
from sessync.system.files import write_file
from sessync.system.macos import SWITCH
from tests.cases.local_host import ID, LocalHost, append, said, values
from tests.support.insensitive_disk import ignore_case

NFC, NFD = "caf\u00e9", "cafe\u0301"


@pytest.fixture
def linux(tmp_path):
    return LocalHost(tmp_path, "linux")


@pytest.fixture
def mac(tmp_path, monkeypatch):
    mac = LocalHost(tmp_path, "mac")
    monkeypatch.setenv(SWITCH, "1")
    ignore_case(monkeypatch, mac.root)
    return mac


def folders(host):
    return os.listdir(host.claude_dir / "projects")


@pytest.mark.parametrize(
    ("on_disk", "typed", "seen", "ending"),
    [(NFD, NFD, NFC, "-caf-"), (NFD, NFC, NFC, "-caf-"), ("Src/App", "src/app", "Src/App", "-App")],
)
def test_a_session_lands_where_claude_code_looks(linux, mac, on_disk, typed, seen, ending):
    linux.write(linux.project())
    linux.sync()
    mac.project(on_disk)
    mac.restore(cwd=mac.home / typed)
    (folder,) = folders(mac)
    assert folder.endswith(ending)
    assert values(mac.transcript(ID), "cwd") == [f"{mac.home}/{seen}"]
    append(mac.transcript(ID), said(f"{mac.home}/{seen}"))
    mac.sync()
    assert mac.listed(mac.home / typed) == [ID]


def test_a_project_that_was_renamed_in_case_keeps_its_one_transcript(linux, mac):
    mac.write(mac.project("App"))
    append(mac.folder(mac.project("App")) / "memory/MEMORY.md", b"notes\n")
    mac.sync()
    linux.restore(cwd=linux.project())
    linux.write(linux.project(), said(linux.project(), "news"))
    linux.sync()
    (mac.home / "App").rmdir()

    mac.restore(cwd=mac.project("app"))

    assert "news" in mac.transcript(ID).read_text()
    mac.sync()
    assert not mac.restore(cwd=mac.project("app")).changed
    assert (mac.folder(mac.project("app")) / "memory/MEMORY.md").read_text() == "notes\n"


def test_memory_files_that_differ_in_case_are_named_and_neither_is_lost(linux, mac):
    linux.write(linux.project())
    memory = linux.folder(linux.project()) / "memory"
    for name in ("Notes.md", "notes.md"):
        append(memory / name, name.encode())
    linux.sync()

    assert "Notes.md, notes.md" in " ".join(mac.restore(cwd=mac.project()).warnings)
    mac.sync()
    linux.restore()
    assert {path.read_text() for path in memory.iterdir()} == {"Notes.md", "notes.md"}


def test_an_exclusion_holds_however_it_is_spelled(mac):
    mac.write(mac.project(f"Work/{NFC}"))
    mac.overrides["exclude"] = (f"{mac.home}/work/{NFD.upper()}",)
    mac.sync()
    assert mac.listed() == []


def test_an_id_in_capitals_finds_its_session_in_a_directory_store(linux, mac, monkeypatch):
    session = "abcdef01-2222-4333-8444-555555555555"
    linux.write(linux.project(), session_id=session)
    linux.sync()
    ignore_case(monkeypatch, mac.store)
    assert mac.restore(session.upper(), cwd=mac.project()).id == session


def test_ids_that_differ_in_case_never_share_a_folder_in_a_directory_store(mac):
    backend = DirectoryBackend(mac.home / "store")
    backend.put("sessions/job/1", b"")
    assert backend.list("sessions/Job/").names == []
    with pytest.raises(StoreUnavailableError, match="ignores case"):
        backend.put("sessions/Job/1", b"")


def test_a_write_reaches_the_drive_itself_where_the_disk_can_do_that(tmp_path, monkeypatch):
    calls, failure = [], None

    def full_sync(_descriptor, command):
        calls.append(command)
        if failure:
            raise OSError(failure, os.strerror(failure))

    monkeypatch.setenv(SWITCH, "1")
    monkeypatch.setattr(fcntl, "fcntl", full_sync)
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))
    write_file(tmp_path / "a", b"")
    failure = errno.ENOTSUP
    write_file(tmp_path / "a", b"")
    assert calls == [51, 51, 51, "fsync", 51, "fsync"]  # The file, then its folder.
    failure = errno.EIO
    with pytest.raises(OSError, match="Input/output"):
        write_file(tmp_path / "a", b"")
