import errno
import os
import stat
import tempfile
import time

import pytest

from sessync.backends.base import MAX_OBJECT_BYTES, MissingObjectError, list_all
from sessync.backends.directory import DirectoryBackend
from sessync.errors import AccessDeniedError, DamagedError, StoreUnavailableError


@pytest.fixture
def root(tmp_path):
    return tmp_path / "new/store"


@pytest.fixture
def backend(root):
    return DirectoryBackend(root)


def test_files_and_every_new_folder_are_private(backend, tmp_path):
    backend.put("s/a/1", b"x")
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_a_put_syncs_the_file_and_each_folder_above_it(backend, root, tmp_path, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    backend.put("s/a/1", b"x")
    assert synced == {path.stat().st_ino for path in (tmp_path, *tmp_path.rglob("*"))}


def test_reading_creates_nothing(backend, tmp_path):
    backend.list("s/")
    backend.delete(["s/a"])
    with pytest.raises(MissingObjectError):
        backend.get("s/a")
    assert list(tmp_path.iterdir()) == []


def test_unfinished_writes_and_empty_folders_are_not_listed(backend, root):
    (root / "s/a/empty").mkdir(parents=True)
    (root / "s/a/.tmp-1").touch()
    assert list_all(backend, "") == list_all(backend, "s/", shallow=True) == []


def test_deleting_clears_empty_folders_and_abandoned_writes(backend, root):
    backend.put("s/a/1", b"x")
    backend.put("t/1", b"x")
    (root / "t/.tmp-fresh").touch()
    (root / "s/a/.tmp-old").touch()
    os.utime(root / "s/a/.tmp-old", (0, 0))
    backend.delete(["s/a/1", "t/1"])
    assert sorted(root.rglob("*")) == [root / "t", root / "t/.tmp-fresh"]


def test_a_put_outlasts_a_delete_that_takes_its_folder(backend, monkeypatch):
    backend.put("s/a/1", b"old")

    def delete_first(**options):
        monkeypatch.undo()
        backend.delete(["s/a/1"])
        return tempfile.mkstemp(**options)

    monkeypatch.setattr(tempfile, "mkstemp", delete_first)
    backend.put("s/a/2", b"new")
    assert list_all(backend, "") == ["s/a/2"]


def test_a_listing_never_misses_both_a_pack_and_its_parts(backend, monkeypatch):
    backend.put("s/z/part", b"")

    def pack_midway(path, scandir=os.scandir):
        if path.name == "z":
            monkeypatch.undo()
            backend.put("s/pack", b"")
            backend.delete(["s/z/part"])
        return scandir(path)

    monkeypatch.setattr(os, "scandir", pack_midway)
    assert list_all(backend, "s/") == ["s/pack"]


def test_a_writer_that_never_rests_does_not_starve_a_listing(backend, root, monkeypatch):
    backend.put("s/0", b"")

    def write_first(path, scandir=os.scandir):
        (root / f"s/{time.monotonic_ns()}").touch()
        return scandir(path)

    monkeypatch.setattr(os, "scandir", write_first)
    assert "s/0" in backend.list("s/").names


@pytest.mark.parametrize(
    ("number", "kind", "remedy"),
    [
        (errno.ENOSPC, StoreUnavailableError, "Free some space"),
        (errno.EIO, StoreUnavailableError, "mounted"),
        (errno.EACCES, AccessDeniedError, "owner"),
        (errno.EROFS, AccessDeniedError, "mount options"),
    ],
)
def test_a_failed_write_names_the_remedy_and_leaves_nothing(
    backend, root, monkeypatch, number, kind, remedy
):
    def fail(_):
        raise OSError(number, os.strerror(number))

    backend.put("a", b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(kind, match=remedy) as caught:
        backend.put("a", b"new")
    assert caught.type is kind
    assert [path.read_bytes() for path in root.iterdir()] == [b"old"]


def test_a_root_that_is_a_file_is_not_an_empty_store(backend, root):
    root.parent.mkdir()
    root.touch()
    for call in (backend.list, backend.get, lambda name: backend.put(name, b"")):
        with pytest.raises(StoreUnavailableError, match="is a directory"):
            call("s/a")


@pytest.mark.parametrize("name", ["../x", "/x", "a//b", "a/.tmp-1", ""])
def test_names_stay_inside_the_root(backend, name):
    with pytest.raises(ValueError, match="not an object's name"):
        backend.put(name, b"")


def test_an_oversized_file_is_damage(backend, root):
    backend.put("big", b"")
    os.truncate(root / "big", MAX_OBJECT_BYTES + 1)
    with pytest.raises(DamagedError, match="big"):
        backend.get("big")


def test_time_comes_from_the_file_system(root, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 5.0)
    backend = DirectoryBackend(root)
    backend.put("a", b"")
    assert backend.now() == pytest.approx((root / "a").stat().st_mtime, abs=0.001)


@pytest.mark.parametrize("is_begun", [False, True])
def test_a_store_that_another_makes_during_a_look_is_not_taken_for_unmounted(
    backend, root, monkeypatch, is_begun
):
    writer, look = DirectoryBackend(root), "listdir" if is_begun else "stat"
    backend.recall_root, real = lambda: writer.last_root, getattr(os, look)
    if is_begun:
        root.mkdir(parents=True)

    def overtaken(path):
        monkeypatch.undo()
        try:
            return real(path)
        finally:
            writer.put("meta/marker", b"")

    monkeypatch.setattr(os, look, overtaken)
    assert list_all(backend, "meta/") == ["meta/marker"]
