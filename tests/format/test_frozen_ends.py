"""Tenants and a ref's end, as version 0.2 stored them."""

import contextlib
import shutil
from pathlib import Path

import anyio
import pytest

from sessync.ops.check import check
from sessync.ops.ref_job import RefJob
from sessync.ops.usage import usage
from sessync.sdk import SessyncStore
from sessync.sync.local.host import Host
from tests.format.freeze import NAMED, project_folder, settings, write
from tests.format.freeze_ends import NOTE, TENANTS

FROZEN = Path(__file__).parent / "v1-ends"
KEY = (FROZEN / "key.txt").read_text()


@pytest.fixture
def host(tmp_path):
    shutil.copytree(FROZEN / "store", tmp_path / "store")
    with contextlib.closing(Host(settings(tmp_path, "one", KEY))) as opened:
        yield opened


def test_each_tenant_finds_its_own(host):
    report = check(host)
    assert report.damage == report.notes == []
    assert {share.name for share in usage(host).tenants} == set(TENANTS)
    for tenant in TENANTS:
        store = SessyncStore(host.settings.store, tenant=tenant, key=KEY)
        entries = anyio.run(store.load, {"project_key": "-other", "session_id": NAMED})
        assert entries == [{"type": "user", "uuid": tenant}]


def test_the_ended_refs_memory_stays_deleted(host, tmp_path):
    write(note := project_folder(host) / "memory/MEMORY.md", NOTE)
    RefJob(host, "pr-1", "/home/one/app").start()
    assert not note.exists()
    assert not list(tmp_path.glob("store/memory/*/*"))
