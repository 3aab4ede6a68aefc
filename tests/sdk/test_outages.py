"""A batch that meets an outage is sent in the end, or something says that it wasn't."""

import asyncio
import contextlib
import gc
import types
from unittest import mock

import anyio
import pytest

from sessync import DamagedError, StoreUnavailableError, UsageError
from sessync.ops.session_store import blocking_store, session
from sessync.sdk import SessyncStore
from sessync.sync.pull.follow import Follower
from tests.support.wait import wait_until
from tests.support.world import SESSION, Crash

pytestmark = pytest.mark.anyio
KEY = {"project_key": "acme", "session_id": SESSION}


def note(number):
    return {"type": "note", "n": number}


@contextlib.contextmanager
def outage(world):
    def down(*_args, **_options):
        raise StoreUnavailableError("The link is down.")

    with mock.patch.multiple(world.backend, list=down, put=down):
        yield


async def refused(store, entries, key=KEY):
    with pytest.raises(StoreUnavailableError) as caught:
        await store.append(key, entries)
    return str(caught.value)


async def test_a_batch_that_waits_is_sent_on_close(world, other):
    async with SessyncStore() as store:
        with outage(world):
            await refused(store, [note(1)])

    assert await other.load(KEY) == [note(1)]


async def test_a_close_during_the_outage_names_what_is_not_stored_and_can_be_repeated(
    store, world, other
):
    with outage(world):
        await refused(store, [note(1), note(2)])
        with pytest.raises(
            StoreUnavailableError, match=f"down.\nNot stored: 2 entries .*{SESSION}"
        ):
            await store.aclose()
    await store.aclose()

    assert await other.load(KEY) == [note(1), note(2)]


async def test_the_programs_own_error_is_not_replaced_by_that_of_the_close(store, world):
    async def program():
        async with store:
            await refused(store, [note(1)])
            raise KeyError

    with outage(world), pytest.raises(KeyError) as caught:
        await program()
    assert "Not stored: 1 entry" in caught.value.__notes__[0]
    assert await store.flush()


async def test_a_cancelled_task_still_sends_what_waits_as_it_closes(world, other):
    with anyio.CancelScope() as scope:
        async with SessyncStore() as store:
            with outage(world):
                await refused(store, [note(1)])
            scope.cancel()

    assert await other.load(KEY) == [note(1)]


async def test_flush_says_whether_all_is_stored(store, world, other):
    assert await store.flush()
    with outage(world):
        await refused(store, [note(1)])
        assert (await store.flush(), await store.flush("another")) == (False, True)
    assert await store.flush()
    await store.append(KEY, [note(1)])  # The SDK's own retry, which came late.

    assert await other.load(KEY) == [note(1)]


async def test_a_resume_in_the_same_process_hears_what_was_waiting(store, world):
    with outage(world):
        await refused(store, [note(1)])

    assert await store.load(KEY) == [note(1)]


async def test_a_store_that_stays_open_sends_it_with_no_further_call(store, world, monkeypatch):
    monkeypatch.setattr("sessync.ops.session_store.backlog.FIRST_RETRY_SECONDS", 0.01)
    with outage(world):
        await refused(store, [note(1)])

    wait_until(world.segments)


async def test_a_long_outage_drops_nothing(store, world, other):
    batches = [[note(f"{batch}-{n}") for n in range(4000)] for batch in range(5)]
    with outage(world):
        for batch in batches[:-1]:
            await refused(store, batch)
    await store.append(KEY, batches[-1])

    assert await other.load(KEY) == [entry for batch in batches for entry in batch]


async def test_past_the_limit_the_oldest_stay_and_errors_name_the_rest(
    store, world, other, monkeypatch
):
    monkeypatch.setattr("sessync.ops.session_store.backlog.MAX_WAITING_BYTES", 1000)
    with outage(world):
        await refused(store, [note(1)])
        for _ in range(3):
            said = await refused(store, [note("x" * 1000), note(3)])
            assert f"2 entries of session {SESSION} could not be kept" in said

    assert not await store.flush()
    with pytest.raises(StoreUnavailableError, match=r"Not stored: 2 entries .*\(given up\)"):
        await store.aclose()
    assert await other.load(KEY) == [note(1)]
    await store.append(KEY, [note("x" * 1000), note(3)])
    assert await store.flush()


async def test_a_session_that_waits_is_not_pushed_out_of_the_cache(world, other, monkeypatch):
    monkeypatch.setattr(blocking_store, "CACHE_BYTES", 40_000)
    store = SessyncStore()
    await store.append(KEY, [note(0)])
    with outage(world):
        await refused(store, [note(1)])
    for n in range(20):
        await store.append({**KEY, "session_id": f"s{n}"}, [note(n)])
    gc.collect()
    await store.append(KEY, [note(2)])

    assert await other.load(KEY) == [note(0), note(1), note(2)]


async def test_a_batch_that_fails_for_good_with_nobody_waiting_is_reported(store, world, other):
    await other.append(KEY, [note(0)])
    with outage(world):
        await refused(store, [note(1)])
    (name,) = world.segments()
    sound, world.backend.objects[name] = world.backend.objects[name], b"noise"
    with (
        pytest.warns(RuntimeWarning, match=f"1 entry of session {SESSION} can't be stored"),
        pytest.raises(DamagedError),
    ):
        await store.append(KEY, [note(2)])
    world.backend.objects[name] = sound
    await store.append(KEY, [note(2)])

    assert not await store.flush()
    with pytest.raises(DamagedError, match="Not stored: 1 entry"):
        await store.aclose()
    await store.delete(KEY)
    assert await store.flush()


async def test_a_fault_that_its_own_call_raised_does_not_fail_the_close_too(store):
    with pytest.raises(UsageError):
        await store.append(KEY, [note(object())])

    assert not await store.flush()
    await store.aclose()


async def test_a_batch_that_is_cancelled_before_it_starts_is_sent_on_close(store, other):
    with anyio.CancelScope() as scope:
        scope.cancel()
        await store.append(KEY, [note(1)])
    await store.aclose()

    assert await other.load(KEY) == [note(1)]


def test_a_store_that_is_dropped_warns_and_goes_on_trying(world, monkeypatch, recwarn):
    monkeypatch.setattr(
        "sessync.ops.session_store.backlog.FIRST_RETRY_SECONDS", 0.05, raising=False
    )
    with outage(world):
        asyncio.run(refused(SessyncStore(), [note(1)]))
        wait_until(lambda: (gc.collect(), recwarn.list)[1])

    assert f"1 entry of session {SESSION}" in str(recwarn.pop(RuntimeWarning).message)
    wait_until(world.segments)


EXITS = """
    import asyncio, contextlib, os, pathlib, sys
    from sessync import StoreUnavailableError
    from sessync.sdk import SessyncStore

    async def fail(name, comes_back):
        (place := pathlib.Path(name).resolve()).touch()
        stores.append(SessyncStore(place))
        with contextlib.suppress(StoreUnavailableError):
            await stores[-1].append({"project_key": "k", "session_id": name}, [{"type": "note"}])
        if comes_back:
            place.unlink()

    stores = []
    asyncio.run(fail("returns", True))
    asyncio.run(fail("away", False))
"""


def test_a_process_that_exits_without_a_close_sends_what_waits_or_says_what_is_lost(machines):
    host = machines()
    said = host.run(host.python, "-c", EXITS.replace("\n    ", "\n")).stderr

    assert list(host.home.glob("returns/sessions/returns/*"))
    assert "these are lost: 1 entry of session away" in said
    assert "session returns" not in said


@pytest.mark.parametrize("is_new_process", [False, True])
async def test_a_writer_that_dies_between_a_commit_and_its_card_still_reaches_followers(
    store, other, world, monkeypatch, is_new_process
):
    monkeypatch.setattr(session, "time", types.SimpleNamespace(time=lambda: world.time))
    desk = world.host("desk")
    key = {"project_key": desk.local().folder, "session_id": SESSION}
    poll, put = Follower(desk.host).poll, world.backend.put

    def said(text, parent=None):
        fields = {"uuid": text, "parentUuid": parent, "cwd": str(desk.project)}
        return {"type": "user", "message": {"role": "user", "content": text}, **fields}

    def put_and_die(name, data):
        if len(world.segments()) > 1:
            raise Crash
        put(name, data)

    await store.append(key, [said("one")])
    for _ in range(3):
        poll()
        world.time += 100
    writer = other if is_new_process else store
    with mock.patch.object(world.backend, "put", put_and_die), pytest.raises(Crash):
        await writer.append(key, [said("two", "one")])
    poll()
    world.time += 20
    poll()

    assert desk.said() == ["one", "two"]
