"""A directory store that a file syncer or a NAS has been at."""

import json
import shutil

import pytest

from sessync.backends.base import Page
from sessync.backends.directory import DirectoryBackend
from sessync.backends.strays import WithoutStrays
from sessync.errors import DamagedError
from tests.cases.local_host import ID, LocalHost, append, said

COPIES = (
    "{} (1)",
    "{} 2",
    "{} (Kim's conflicted copy 2026-01-05)",
    "{}.sync-conflict-20260105-101112-ABCDEFG",
)


def litter(store):
    """Copy every object and every folder beside itself, and index each folder as Synology does."""
    found = sorted(store.rglob("*"))
    for path in filter(lambda path: path.is_file(), found):
        append(path.parent / "@eaDir" / f"{path.name}@SynoEAStream", b"index")
        append(path.parent / "@eaDir" / path.name / "SYNOINDEX_MEDIA_INFO", b"index")
        for copy in COPIES:
            shutil.copy(path, path.with_name(copy.format(path.name)))
    for folder in filter(lambda path: path.is_dir(), reversed(found)):
        append(folder / "desktop.ini", b"")
        append(folder / "@eaDir/index", b"")
        shutil.copytree(folder, folder.with_name(f"{folder.name} (1)"))


def test_copies_and_indexes_change_nothing_and_doctor_names_them(tmp_path):
    a, b = LocalHost(tmp_path, "a"), LocalHost(tmp_path, "b")
    a.sessync("init", "--encrypt")
    b.env["SESSYNC_KEY"] = a.sessync("key", "show").stdout
    a.write(a.project())
    append(a.folder(a.project()) / "memory/MEMORY.md", b"notes\n")
    a.sessync("sync", "--ref", "job", cwd=a.project())
    areas = {path.name for path in a.store.iterdir()}
    assert areas >= {"meta", "sessions", "catalog", "refs", "memory"}
    before = a.sessync("check", "--json").stdout

    litter(a.store)

    assert a.sessync("check", "--json").stdout == before
    assert b.listed() == [ID]
    assert b.sessync("restore", "--ref", "job", cwd=b.project()).stdout == f"{ID}\n"
    assert (b.folder(b.project()) / "memory/MEMORY.md").read_text() == "notes\n"
    a.write(a.project(), said(a.project(), "news"))
    a.sync()
    b.restore(ID[:8])
    assert "news" in b.transcript(ID).read_text()

    checks = {c["check"]: c for c in json.loads(a.sessync("doctor", "--json").stdout)}
    assert checks["strays"]["level"] == "warning"
    assert "@eaDir" not in checks["strays"]["detail"]


def test_a_marker_that_survives_only_as_a_copy_is_not_taken_for_a_new_store(tmp_path):
    a = LocalHost(tmp_path, "a")
    a.write(a.project())
    a.sync()
    (marker,) = a.store.glob("meta/*")
    marker.rename(f"{marker} (1)")
    with pytest.raises(DamagedError, match="renamed"):
        a.listed()


def test_a_page_of_strays_does_not_end_a_listing(tmp_path):
    backend = WithoutStrays(DirectoryBackend(tmp_path))
    for name in ("a", "a (1)", "a (2)", "a (3)", "b", "c", "c (1)"):
        backend.put(name, b"")
    assert backend.list("", limit=2) == Page(["a", "b"], more=True)
    assert backend.list("", after="b", limit=2) == Page(["c"], more=False)
