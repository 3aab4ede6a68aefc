"""Tenants, and sessions that terminals and daemons share with the adapter."""

import claude_agent_sdk as sdk
import pytest

from sessync import UsageError
from sessync.claude.folders import folder_name
from sessync.ops import label
from sessync.ops.fork import fork
from sessync.ops.session_store import blocking_store
from sessync.sdk import SessyncStore
from sessync.sync.find import Query, list_sessions, resolve
from tests.support.world import SESSION, entries

pytestmark = pytest.mark.anyio


def key_at(directory, session=SESSION):
    return {"project_key": sdk.project_key_for_directory(directory), "session_id": session}


def tenant(name):
    return {"project_key": name, "session_id": SESSION}


def message(text, cwd, parent=None):
    content = {"role": "user", "content": text}
    return {"type": "user", "uuid": text, "parentUuid": parent, "cwd": str(cwd), "message": content}


def places(found):
    return {entry["cwd"] for entry in found if "cwd" in entry}


@pytest.fixture
def a(world):
    return world.host("a")


@pytest.fixture
def here(scratch_home):
    """Where ``a``'s project belongs on the adapter's host."""
    (scratch_home / "src/app").mkdir(parents=True)
    return scratch_home / "src/app"


async def test_another_directorys_session_is_served_only_with_cwd_and_only_to_its_key(
    store, a, here
):
    a.ask("one")
    a.sync()
    placed, elsewhere = SessyncStore(cwd=here), here.with_name("other")

    assert places(await placed.load(key_at(here))) == {str(here)}
    assert [s.cwd for s in await sdk.list_sessions_from_store(placed, str(here))] == [str(here)]
    for adapter, key in (
        (store, key_at(here)),
        (placed, tenant("acme")),
        (SessyncStore(cwd=elsewhere), key_at(elsewhere)),
    ):
        assert await adapter.load(key) is None
        assert await adapter.list_sessions(key["project_key"]) == []


async def test_a_tenants_session_is_not_served_to_the_directory_that_it_ran_in(store, here):
    await store.append(tenant("acme-app"), [message("secret", here)])
    placed = SessyncStore(cwd=here)

    assert await placed.load(key_at(here)) is None
    assert await placed.list_sessions(key_at(here)["project_key"]) == []
    await placed.delete(key_at(here))
    await placed.append(key_at(here), [message("own", here, "secret")])
    assert await store.load(tenant("acme-app")) == [message("secret", here)]


async def test_a_tenant_with_the_id_of_a_terminal_session_is_not_joined_to_it(store, a, world):
    a.ask("one")
    a.sync()
    await store.append(tenant("acme"), [message("theirs", a.project, "uuid-one")])
    assert len(await store.load(tenant("acme"))) == 1
    await store.delete(tenant("acme"))

    assert world.forks() == [["one"]]


async def test_any_project_loads_and_continues_by_id_but_lists_and_deletes_only_its_own(
    store, world
):
    await store.append(tenant("a"), [message("one", "/srv/a")])
    open_store = SessyncStore(any_project=True)

    assert await open_store.load(tenant("b")) == [message("one", "/srv/a")]
    await open_store.append(tenant("b"), [message("two", "/srv/b", "one")])
    assert await open_store.list_sessions("b") == []
    await open_store.delete(tenant("b"))
    peer = world.host("c")
    peer.restore()
    assert (peer.said(), places(entries(peer.read()))) == (["one", "two"], {str(peer.project)})


async def test_any_project_does_not_guess_between_tenants(world):
    store = SessyncStore(any_project=True)
    for name in ("a", "b"):
        await store.append(tenant(name), [message(name, "/srv")])

    assert await store.load(tenant("a")) == [message("a", "/srv")]
    with pytest.raises(UsageError, match="Several project keys"):
        await store.load(tenant("c"))


async def test_a_session_that_went_on_in_a_terminal_comes_back_remapped_and_summarised(
    store, world, here
):
    await store.append(key_at(here), [message("one", here)])
    peer = world.host("c", "work/elsewhere")
    peer.restore()
    peer.ask("two")
    peer.append(peer.line("custom-title", customTitle="From C"))
    peer.sync()

    assert [
        s["data"]["custom_title"]
        for s in await store.list_session_summaries(key_at(here)["project_key"])
    ] == ["From C"]
    loaded = await store.load(key_at(here))
    assert (len(loaded), places(loaded)) == (3, {str(here)})
    await store.append(key_at(here), [message("three", here, "uuid-two")])
    peer.restore()
    assert (peer.said(), places(entries(peer.read()))) == (
        ["one", "two", "three"],
        {str(peer.project)},
    )


async def test_a_daemons_sessions_list_as_they_do_from_disk_in_order_of_activity(
    store, a, monkeypatch
):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(a.settings.claude_dir))
    monkeypatch.setattr(blocking_store, "SUMMARIES_READ", 2)
    ids = [f"{SESSION[:-1]}{n}" for n in (2, 4, 1, 3)]
    for session in ids:
        a.ask(f"in-{session}", session=session)
    a.sync()

    listed = await sdk.list_sessions_from_store(store, str(a.project))
    local = sdk.list_sessions(str(a.project), include_worktrees=False)
    assert [s.session_id for s in listed] == ids[::-1]
    assert [(s.summary, s.cwd, s.created_at) for s in listed] == [
        (s.summary, s.cwd, s.created_at) for s in local
    ]


async def test_titles_tags_and_forks_from_the_command_line_show_in_the_adapter(store, a, here):
    await store.append(key_at(here), [message("one", here)])
    a.world.time += 1
    label.rename(a.host, resolve(a.host, SESSION), "Named")
    a.world.time += 1
    label.tag(a.host, resolve(a.host, SESSION), "wip")
    copy = fork(a.host, resolve(a.host, SESSION))

    listed = await sdk.list_sessions_from_store(store, str(here))
    assert {s.session_id: (s.custom_title, s.tag) for s in listed} == {
        SESSION: ("Named", "wip"),
        copy: ("Named (fork)", "wip"),
    }


async def test_a_rename_through_the_store_survives_a_daemon_that_goes_on(store, a):
    a.ask("one")
    a.sync()
    await sdk.rename_session_via_store(store, SESSION, "Named", str(a.project))
    a.ask("two")
    a.sync()

    (info,) = await sdk.list_sessions_from_store(store, str(a.project))
    assert info.custom_title == "Named"
    a.restore()
    assert b"Named" in a.read()


@pytest.mark.parametrize("order", ["daemon first", "adapter first", "daemon midway"])
async def test_a_run_that_a_daemon_also_mirrors_is_one_session(store, other, a, world, order):
    a.side_file("session/tool-results/big.txt").write_text("output")
    for turn in ("one", "two"):
        before = len(a.read())
        a.append(a.line("queue-operation"))
        a.ask(turn)
        if order == "daemon midway":
            a.sync()
        a.append(a.line("api-request"))
        a.answer(f"answer-{turn}")
        a.append(a.line("last-prompt", leafUuid=f"uuid-answer-{turn}"))
        if order == "daemon first":
            a.sync()
        batch = [e for e in entries(a.read()[before:]) if e["type"] != "api-request"]
        await store.append(key_at(a.project), batch)
        a.sync()
    loaded = await other.load(key_at(a.project))
    await other.append(key_at(a.project), [message("three", a.project, "uuid-answer-two")])

    assert loaded == entries(a.read())
    assert world.forks() == [["one", "answer-one", "two", "answer-two", "three"]]
    b = world.host("b")
    assert b.restore().siblings == ()
    assert b.side_file("session/tool-results/big.txt").read_text() == "output"
    assert len(list_sessions(b.host, Query())) == 1
    assert len(await store.list_sessions(key_at(a.project)["project_key"])) == 1


async def test_an_append_is_not_glued_to_a_daemons_torn_line(store, a):
    a.ask("one")
    a.append(b'{"type":"us')
    a.sync()
    await store.append(key_at(a.project), [message("two", a.project, "uuid-one")])

    assert [entry["uuid"] for entry in await store.load(key_at(a.project))] == ["uuid-one", "two"]


@pytest.mark.parametrize("name", ["app-\U0001f600", "cafe\u0301"])
async def test_both_spellings_of_a_directorys_key_name_one_session(store, world, here, name):
    directory = here / name
    assert folder_name(str(directory)) != key_at(directory)["project_key"]
    await store.append(tenant(folder_name(str(directory))), [message("one", directory)])

    assert len(await store.load(key_at(directory))) == 1
    await store.append(key_at(directory), [message("two", directory, "one")])
    assert world.forks() == [["one", "two"]]
    assert len(await sdk.list_sessions_from_store(SessyncStore(cwd=directory), str(directory))) == 1
