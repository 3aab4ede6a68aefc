"""What was deleted stays deleted, on either side, and a copy removes things only when asked to."""

import itertools

import anyio
import pytest

from sessync.ops.check import check
from sessync.ops.delete import delete, delete_tenant, sessions_of_tenant
from sessync.ops.refs import end_ref, list_refs, plan_ending
from sessync.ops.session_store import connection
from sessync.sdk import SessyncStore
from sessync.store import catalog
from sessync.store.deletion import delete_session
from sessync.store.objects import SessionObjects, all_objects
from sessync.sync.push.plan import Mode
from tests.support.copies import GONE, JOB, OTHER, run_job, turns
from tests.support.world import SESSION, Crash, find
from tests.sync.memory.test_folder import read


@pytest.fixture
def runner(world, rotated):
    runner = world.host("runner", "build")
    run_job(runner, "pr-1", JOB, {"pr.md": "of the ref\n"})
    run_job(world.host("other", "build"), "pr-2", OTHER, {})
    return runner


def end(host, ref="pr-1"):
    end_ref(host, plan_ending(host.store, ref))


def test_a_ref_that_ended_before_the_copy_is_not_uploaded_again(world, runner, copy):
    end(world.hosts[1].host)
    copy.run()
    copy.assert_same()
    copy.switch(runner)

    run_job(runner, "pr-1", GONE, {})

    assert read(runner) == {}
    assert world.segments(JOB) == []
    assert all_objects(runner.host.store, "memory") == []


@pytest.mark.parametrize("forgetful", [False, True])
def test_later_deletions_are_carried_over_only_when_asked(world, runner, copy, forgetful):
    copy.run()
    before = dict(copy.backend.objects)
    end(runner.host)
    delete(runner.host, find(runner.host, OTHER))

    (note,) = copy.run(forgetful=forgetful).notes
    assert "--delete" in note
    assert copy.run(deletes=True, dry_run=True, forgetful=forgetful).deleted == 3
    assert copy.backend.objects == before

    for steps in itertools.count(1, 3):
        try:
            with world.fault(steps, "crash"):
                copy.run(deletes=True, forgetful=forgetful)
            break
        except Crash:
            continue
    copy.assert_same()
    assert {name.split("/")[0] for name in copy.backend.objects} == {"meta", "sessions", "ended"}
    assert copy.run(forgetful=forgetful).objects == 0


def test_a_secret_that_was_edited_out_leaves_the_copy_with_delete(world, copy):
    a = world.host("a")
    a.ask("the secret", "more")
    a.sync()
    copy.run()
    a.rewrite(a.read().replace(b'"content":"the secret', b'"content":"gone'))
    delete(a.host, find(a.host, SESSION))
    a.sync(Mode.REPAIR | Mode.AGAIN)
    copy.run()

    copy.run(deletes=True)

    copy.assert_same()
    with copy.reader() as host:
        cards = catalog.scan(host.store, "catalog/")
        assert not any("secret" in catalog.read(host.store, n).summary.label for n in cards)
    copy.switch()
    assert world.forks() == [["gone", "more"]]


def test_what_has_gone_on_in_the_copy_is_never_removed(world, runner, rotated):
    source = world.backend, world.key
    rotated.run()
    end(world.hosts[1].host)
    rotated.switch(runner)
    run_job(runner, "pr-1", JOB, {"pr.md": "written after the switch\n"})
    world.backend, world.key = source
    before = dict(rotated.backend.objects)

    (note,) = rotated.run(deletes=True).notes

    assert note.endswith(f"removes them there: {JOB}, the ref pr-1.")
    assert rotated.backend.objects == before


def test_what_was_deleted_from_the_copy_does_not_come_back(world, runner, copy):
    copy.run()
    with copy.reader() as host:
        end(host)
        delete(host, find(host, OTHER))
    before = dict(copy.backend.objects)
    turns(runner, 1, JOB)

    for forgetful in (False, True):
        (note,) = copy.run(forgetful=forgetful).notes
        assert "deleted from the copy" in note
    assert copy.backend.objects == before


def test_a_prune_that_was_called_off_leaves_the_session_readable(world, copy):
    a = world.host("a")
    turns(a, 2)
    objects, real = find(a.host, SESSION), world.backend.put

    def put_after_a_turn(name, data):
        world.backend.put = real
        turns(a, 1)
        real(name, data)

    world.backend.put = put_after_a_turn
    assert not delete_session(objects, unless_active_since=int(world.time * 1000) + 500)

    for _ in range(2):
        assert copy.run(deletes=True).notes == []
    copy.assert_same()
    copy.switch()
    assert world.forks() == [a.said()]


def test_tenants_stay_apart_and_can_be_erased_under_a_new_key(world, rotated, monkeypatch):
    monkeypatch.setattr(connection, "connect", lambda _settings: world.backend)
    key, host = {"project_key": "-any-where", "session_id": SESSION}, world.host("a").host

    def store(tenant):
        return SessyncStore(tenant=tenant, key=world.key)

    async def write():
        for tenant in ("acme", "globex", "initech", "umbrella"):
            await (own := store(tenant)).append(key, [{"type": "user", "uuid": tenant}])
            assert await own.flush()

    anyio.run(write)
    delete_tenant(host, sessions_of_tenant(host, "initech"))
    assert rotated.run().notes == []
    delete_tenant(host, sessions_of_tenant(host, "umbrella"))
    assert rotated.run(deletes=True, forgetful=True).deleted == 1
    rotated.assert_same()
    rotated.switch()

    with rotated.reader() as host:
        delete_tenant(host, sessions_of_tenant(host, "globex"))
        views = SessionObjects(host.store, SESSION).sessions()
        assert sum(bool(view.listing.segments) for view in views) == 1
        assert (check(host).damage, list_refs(host.store)) == ([], [])
    assert anyio.run(store("acme").load, key) == [{"type": "user", "uuid": "acme"}]
    assert not anyio.run(store("umbrella").load, key)
    assert [s["session_id"] for s in anyio.run(store("acme").list_sessions, "-x")] == [SESSION]
