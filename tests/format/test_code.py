"""Stored code opens in every later version. ``v1-code`` is never written again.

It is an encrypted store with one session, whose checkout has no remote. Its second snapshot is a
delta on the first.
"""

import base64
import contextlib
import shutil
from pathlib import Path

import pytest
import zstandard
from msgspec import json, msgpack

from sessync.ops.check import check
from sessync.sync.local.checkouts import open_checkout
from sessync.sync.local.host import Host
from sessync.sync.pull import code
from tests.format.freeze import settings
from tests.format.read_store import split, unseal
from tests.support.programs import require_program
from tests.support.repos import git

FROZEN = Path(__file__).parent / "v1-code"
SESSION = "c0de0000-0000-4000-8000-000000000001"


@pytest.fixture
def empty(tmp_path):
    require_program("git")
    git(tmp_path, "init", "--quiet", "--initial-branch=main", "app")
    return tmp_path / "app"


def test_a_new_host_applies_it(tmp_path, empty):
    shutil.copytree(FROZEN / "store", tmp_path / "store")
    key = (FROZEN / "key.txt").read_text()
    with contextlib.closing(Host(settings(tmp_path, "two", key))) as host:
        report = check(host)
        assert (report.damage, report.notes) == ([], [])
        (offer,) = code.offers_of(host, SESSION)
        code.apply(host, open_checkout(host, str(empty)), offer)
    assert offer.snapshot.left_out_lines() == ["Left out (may hold a secret): .env"]
    assert git(empty, "status", "--short", "--branch") == "## feature\nMM app.py\n?? notes.md"
    assert git(empty, "log", "--format=%s") == "Unpushed"
    assert (empty / "app.py").read_text() == "committed\nstaged\nedited\n"


def test_a_reader_written_from_the_docs_reads_it(empty):
    text = (FROZEN / "key.txt").read_text().strip().removeprefix("sessync1-")
    key, root = base64.b32decode(text.upper())[:32], FROZEN / "store"

    def read(path):
        return unseal(path.read_bytes(), path.relative_to(root).as_posix(), key)

    (link,) = (root / "code/sessions" / SESSION).iterdir()
    entry = msgpack.decode(read(min((root / "code/checkouts" / link.name).iterdir())))
    assert len(entry["chain"]) == 2
    for snapshot in entry["chain"]:
        parts = sorted((root / "code/packs" / entry["chain"][0] / snapshot).iterdir())
        commits = (commit for part in parts for commit in split(zstandard.decompress(read(part))))
        pack = b"".join(payload for _, payload, _ in commits)
        git(empty, "index-pack", "--stdin", "--fix-thin", stdin=pack)
    tip = json.decode(entry["description"])["tip"]
    assert git(empty, "show", f"{tip}:left-out") == "secret .env\0"
    lines = [git(empty, "show", f"{tip}~{back}:app.py").split()[-1] for back in (1, 3, 4)]
    assert lines == ["edited", "staged", "committed"]
