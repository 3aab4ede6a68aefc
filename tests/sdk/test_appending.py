"""Order, retries and other writers."""

import asyncio
import gc
import threading

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sessync import StoreUnavailableError, UsageError
from sessync.claude.files import is_logical_path
from sessync.claude.side_files import meta_of
from sessync.ops.session_store import blocking_store
from sessync.ops.session_store.subpaths import path_of, subpath_of
from sessync.sdk import SessyncStore
from sessync.store.commit import COMMIT_BYTES
from sessync.store.tree import load_tree
from tests.support.world import SESSION

pytestmark = pytest.mark.anyio
KEY = {"project_key": "acme", "session_id": SESSION}
AGENT = {**KEY, "subpath": "subagents/agent-1"}


def message(text, parent=None, role="user"):
    content = {"role": role, "content": text}
    return {"type": role, "uuid": text, "parentUuid": parent, "message": content}


def note(number):
    return {"type": "note", "n": number}


def at_first_put(world, monkeypatch, action):
    """Run another writer between an append's listing and its commit."""
    put = world.backend.put

    def interrupted(name, data):
        monkeypatch.setattr(world.backend, "put", put)
        thread = threading.Thread(target=asyncio.run, args=(action(),))
        thread.start()
        thread.join()
        put(name, data)

    monkeypatch.setattr(world.backend, "put", interrupted)


async def test_concurrent_appends_keep_the_order_of_their_calls_and_are_packed(store, other, world):
    await asyncio.gather(*(store.append(KEY, [note(n)]) for n in range(100)))

    assert await other.load(KEY) == [note(n) for n in range(100)]
    assert len(world.segments()) < 20
    assert sum(name.startswith("catalog/feed/") for name in world.backend.objects) == 1


async def test_the_loop_runs_while_the_store_hangs_and_a_cancelled_batch_lands(store, world):
    released = threading.Event()
    with world.fault(1, released.wait):
        with anyio.move_on_after(0.05) as waited:
            await store.append(KEY, [note(1)])
        released.set()
    await store.append(KEY, [note(2)])

    assert waited.cancelled_caught
    assert await store.load(KEY) == [note(1), note(2)]


async def test_a_repeated_uuid_is_dropped_by_any_instance_and_other_entries_are_not(store, other):
    await store.append(KEY, [message("a"), note(1)])
    await other.append(KEY, [message("a"), note(1), message("b", "a")])

    assert await store.load(KEY) == [message("a"), note(1), note(1), message("b", "a")]


@pytest.mark.parametrize("step", range(1, 15))
@pytest.mark.parametrize("earlier", [[], [message("a")]], ids=["first", "later"])
async def test_a_retry_after_any_failed_or_lost_request_stores_the_batch_once(
    store, other, world, step, earlier
):
    await store.append(KEY, earlier)
    batch = [note(1), message("b", "a"), {"type": "custom-title", "customTitle": "T"}]
    try:
        with world.fault(step, "fail"):
            await store.append(KEY, batch)
    except StoreUnavailableError:
        await store.append(KEY, batch)
    await store.append(KEY, [note(2)])

    assert await other.load(KEY) == [*earlier, *batch, note(2)]
    assert len(world.segments()) == len(earlier) + 2
    assert (await other.list_session_summaries("acme"))[0]["data"]["custom_title"] == "T"


async def test_a_batch_that_the_sdk_gave_up_on_goes_with_the_next(store, other, world):
    for _ in range(3):
        with world.fault(1, "fail"), pytest.raises(StoreUnavailableError):
            await store.append(KEY, [message("a"), note(1)])
    await store.append(KEY, [message("b", "a")])

    assert await other.load(KEY) == [message("a"), note(1), message("b", "a")]


async def test_an_entry_that_is_not_json_fails_only_its_own_batch(store):
    with pytest.raises(UsageError, match="JSON"):
        await store.append(KEY, [note(object())])
    await store.append(KEY, [note(1)])

    assert await store.load(KEY) == [note(1)]


async def test_odd_values_and_lines_larger_than_a_commit_come_back_equal(store, other, world):
    batch = [note("\ud83d \u2028"), note(10**25), note(1.0), note("x" * (COMMIT_BYTES + 9)), {}]
    await store.append(KEY, batch)
    await store.append(AGENT, batch)

    assert await other.load(KEY) == await other.load(AGENT) == batch
    for node in load_tree(world.objects()).nodes.values():
        assert sum(record.size for record in node.header.records) <= COMMIT_BYTES


async def test_two_instances_that_append_in_turn_make_one_chain(store, other, world):
    expected = []
    for n in range(6):
        writer = (store, other)[n % 2]
        for batch in ([note(n)], [message(f"m{n}", f"m{n - 1}" if n else None)]):
            await writer.append(KEY, batch)
            expected += batch

    assert await store.load(KEY) == await other.load(KEY) == expected
    assert not load_tree(world.objects()).conversations[0].absorbed


@pytest.mark.parametrize("key", [KEY, AGENT], ids=["main", "subagent"])
@pytest.mark.parametrize("ours", [note(2), message("b", "a")], ids=["note", "message"])
async def test_entries_of_two_instances_that_race_are_all_loaded(
    store, other, world, monkeypatch, key, ours
):
    await store.append(key, [message("a")])
    at_first_put(world, monkeypatch, lambda: other.append(key, [note(1)]))
    await store.append(key, [ours])
    await other.append(key, [note(3)])

    first, *raced, last = await SessyncStore().load(key)
    assert (first, last) == (message("a"), note(3))
    assert raced in ([note(1), ours], [ours, note(1)])


@pytest.mark.parametrize("kind", ["note", "user"])
async def test_instances_that_append_all_at_once_lose_nothing_and_keep_their_own_order(
    tmp_path, kind
):
    def entry(writer, n):
        return {"type": kind, "uuid": f"{writer}-{n}", "message": {"content": "hello"}}

    async def write(writer):
        store = SessyncStore(tmp_path)
        for n in range(20):
            await store.append(KEY, [entry(writer, n)])

    await asyncio.gather(*map(write, "abc"))

    loaded = await SessyncStore(tmp_path).load(KEY)
    for writer in "abc":
        assert [e for e in loaded if e["uuid"][0] == writer] == [
            entry(writer, n) for n in range(20)
        ]


async def test_two_runs_that_go_on_from_one_message_fork_and_each_keeps_its_side(
    store, other, world
):
    await store.append(KEY, [message("a")])
    await other.load(KEY)
    await store.append(KEY, [message("ours", "a")])
    await other.append(KEY, [note(1)])
    await other.append(KEY, [message("theirs", "a")])

    assert world.forks() == [["a", "ours"], ["a", "theirs"]]
    assert message("ours", "a") in await store.load(KEY)
    assert message("theirs", "a") in await other.load(KEY)


async def test_an_append_after_a_delete_elsewhere_starts_anew(store, other):
    await store.append(KEY, [message("a")])
    await other.delete(KEY)
    await store.append(KEY, [message("a"), note(1)])

    assert await other.load(KEY) == [message("a"), note(1)]
    assert len(await other.list_sessions("acme")) == 1


async def test_a_delete_during_an_append_leaves_no_data_and_no_card(
    store, other, world, monkeypatch
):
    await store.append(KEY, [note(1)])
    at_first_put(world, monkeypatch, lambda: other.delete(KEY))
    await store.append(KEY, [note(2)])

    assert (world.segments(), await store.list_sessions("acme")) == ([], [])
    assert await store.load(KEY) is None


async def test_an_append_after_a_delete_that_stopped_at_its_marker_keeps_the_history(
    store, other, world, monkeypatch
):
    def refuse(_names):
        raise StoreUnavailableError("The link is down.")

    await store.append(KEY, [message("a")])
    with monkeypatch.context() as patch:
        patch.setattr(world.backend, "delete", refuse)
        with pytest.raises(StoreUnavailableError):
            await other.delete(KEY)
    await store.append(KEY, [message("b", "a")])

    assert await other.load(KEY) == [message("a"), message("b", "a")]


async def test_an_append_in_the_middle_of_a_turn_is_one_listing_and_one_put(
    store, world, monkeypatch
):
    await store.append(KEY, [message("a")])
    calls = []
    for verb in ("put", "get", "list", "delete"):
        inner = getattr(world.backend, verb)
        spy = lambda *args, v=verb, f=inner, **more: calls.append(v) or f(*args, **more)  # noqa: E731
        monkeypatch.setattr(world.backend, verb, spy)
    await store.append(KEY, [message("b", "a", "assistant")])
    assert calls == ["list", "put"]

    for n in range(5):
        await store.append({**KEY, "subpath": f"subagents/agent-{n}"}, [note(n)])
    await store.load(KEY)
    calls.clear()
    for n, subpath in enumerate(await store.list_subkeys(KEY)):
        assert await store.load({**KEY, "subpath": subpath}) == [note(n)]
    assert set(calls) == {"list"}


async def test_a_new_process_for_each_turn_leaves_one_card(world):
    for n in range(4):
        await SessyncStore().append(KEY, [note(n)])

    assert sum(name.startswith("catalog/feed/") for name in world.backend.objects) == 1


async def test_sessions_that_are_not_in_use_are_forgotten_past_a_limit(world, monkeypatch):
    monkeypatch.setattr(blocking_store, "CACHE_BYTES", 40_000)
    store = SessyncStore()
    for _ in range(2):
        for n in range(20):
            await store.append({**KEY, "session_id": f"s{n}"}, [message("a")])
    gc.collect()

    assert (
        sum(isinstance(item, blocking_store.Slot) and item.id == "s3" for item in gc.get_objects())
        == 0
    )
    assert await store.load({**KEY, "session_id": "s3"}) == [message("a")]


async def test_agent_metadata_is_the_meta_file_and_the_last_one_wins(store, world):
    await store.append(KEY, [message("a")])
    await store.append(AGENT, [{"type": "agent_metadata", "agentType": "old"}, note(1)])
    await store.append(AGENT, [{"type": "agent_metadata", "agentType": "new"}])
    peer = world.host("a")
    peer.restore()

    assert (
        peer.side_file("session/subagents/agent-1.meta.json").read_text() == '{"agentType":"new"}'
    )
    assert await store.load(AGENT) == [note(1), {"type": "agent_metadata", "agentType": "new"}]
    await store.delete(AGENT)
    assert await store.list_subkeys(KEY) == []


async def test_any_text_serves_as_a_key(store):
    key = {"project_key": "../tenant ü/1", "session_id": "a/../" + "é" * 99}
    await store.append(key, [note(1)])
    await store.append({**key, "subpath": "../../x"}, [note(2)])

    assert [s["session_id"] for s in await store.list_sessions(key["project_key"])] == [
        key["session_id"]
    ]
    assert await store.list_subkeys(key) == ["../../x"]
    assert await store.load({**key, "subpath": "../../x"}) == [note(2)]


@given(
    st.lists(
        st.sampled_from(
            ["..", "/", "%", "a", "é", "\0", "\n", "\ud800", ".jsonl", ".meta", "x" * 60]
        ),
        min_size=1,
        max_size=6,
    )
)
def test_a_subpath_maps_to_a_safe_file_and_back(parts):
    subpath = "".join(parts)
    path = path_of(subpath)

    assert is_logical_path(path)
    assert subpath_of(path) == subpath_of(meta_of(path)) == subpath
