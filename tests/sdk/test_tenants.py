"""A tenant's sessions are its own, in any directory, and can be erased."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from sessync.backends.keys import Key
from sessync.errors import SessyncError, StoreUnavailableError, UsageError
from sessync.ops.check import check
from sessync.ops.delete import delete_tenant, sessions_of_tenant
from sessync.ops.selection import select
from sessync.ops.session_store import connection
from sessync.ops.status import read_status
from sessync.ops.usage import usage
from sessync.sdk import SessyncStore
from sessync.store import tenants
from sessync.sync.find import Query
from sessync.sync.local.scan import as_pending, pending
from sessync.sync.local.tenant_runs import post_notice
from sessync.sync.pull.follow import Follower
from sessync.sync.push.flush import flush
from sessync.sync.push.plan import Mode
from sessync.system.files import write_file
from tests.support.scenes import heard, listed
from tests.support.world import SESSION, entries

SERVICE = """
    import json, sys, anyio
    import claude_agent_sdk as sdk
    from sessync.sdk import SessyncStore

    key, one, two = sys.argv[1:]

    async def ask(tenant, prompt, **options):
        store = SessyncStore(tenant=tenant, key=key)
        options = sdk.ClaudeAgentOptions(session_store=store, allowed_tools=["Bash"], **options)
        replies = [reply async for reply in sdk.query(prompt=prompt, options=options)]
        assert await store.flush()
        return replies[-1].session_id

    async def main():
        other = await ask("globex", "of-globex", cwd=one, session_store_flush="eager")
        own = await ask("acme", "slow-start", cwd=one)
        assert await ask("acme", "elsewhere", cwd=two, continue_conversation=True) == own
        for store in (SessyncStore(tenant="globex", key=key), SessyncStore(cwd=one, key=key)):
            assert await sdk.get_session_messages_from_store(store, own, one) == []
            assert own not in [s.session_id for s in await sdk.list_sessions_from_store(store, one)]
            await sdk.delete_session_via_store(store, own, one)
        print(json.dumps([own, other]))

    anyio.run(main)
"""


def test_a_real_tenant_resumes_anywhere_is_kept_apart_and_is_erased(machines, model, tmp_path):
    key = Key.generate().text
    a, b = machines("a"), machines("b", env={"SESSYNC_KEY": key})
    # The daemon sees the local transcript long before the store hears of it.
    model.rules = {"slow-start": [{"text": "ok", "delay": 1}]}
    with a.daemon(env={"SESSYNC_KEY": key, "SESSYNC_POLL_SECONDS": "0.2"}):
        own, other = json.loads(a.sdk(SERVICE, key, a.project("one"), a.project("two")))
        assert "slow-start" in heard(model)
        assert "of-globex" not in heard(model)
        (card,) = json.loads(b.sessync("list", "--tenant", "acme", "--json").stdout)
        assert (card["id"], card["tenant"], card["messages"]) == (own, "acme", 4)

        assert b.sessync("delete", "--tenant", "acme", "--yes").stdout == f"{own}\n"

    assert len(a.transcripts()) == 2
    assert "warning" not in a.sessync("sync", env={"SESSYNC_KEY": key}).stderr
    left = [p.name for p in (tmp_path / "store").rglob("*") if p.is_file() and own in str(p)]
    assert left
    assert all("-deleted-" in name for name in left)
    assert [(card["id"], card["tenant"]) for card in listed(b)] == [(other, "globex")]
    assert "of-globex" in b.sessync("show", other).stdout
    b.sessync("check")
    assert b.sessync("delete", "--tenant", "acme", "--yes", check=False).returncode == 3


def first_run(peer, *texts, entrypoint="sdk-py"):
    """The SDK's first run of a session, which writes a local transcript."""
    for text in texts:
        line = json.loads(peer.message("user", text)) | {"entrypoint": entrypoint}
        peer.append(json.dumps(line, separators=(",", ":")).encode() + b"\n")


async def tell_store(peer, tenant):
    store = SessyncStore(tenant=tenant, claude_dir=peer.settings.claude_dir)
    key = {"project_key": peer.local().folder, "session_id": SESSION}
    await store.append(key, entries(peer.read()))


def erase(host, tenant):
    delete_tenant(host, sessions_of_tenant(host, tenant))


def data_left(world):
    return [n for n in world.backend.objects if SESSION in n and "-deleted-" not in n]


@pytest.mark.anyio
@pytest.mark.parametrize("lost", ["", "catalog/"], ids=["with cards", "without"])
async def test_erasing_leaves_another_tenants_session_of_the_same_id(world, lost):
    host, key = world.host("a").host, {"project_key": "-any-where", "session_id": SESSION}
    for tenant in ("acme", "globex"):
        await SessyncStore(tenant=tenant).append(key, [{"type": "user", "uuid": tenant}])
    scope = tenants.scope_of(host.store, "acme")
    world.backend.delete([n for n in data_left(world) if lost and lost in n and scope in n])
    assert sorted(share.name for share in usage(host).tenants) == ["acme", "globex"]

    erase(host, "acme")

    assert not [name for name in data_left(world) if scope in name]
    assert await SessyncStore(tenant="acme").load(key) is None
    assert await SessyncStore(tenant="globex").load(key) == [{"type": "user", "uuid": "globex"}]
    assert [share.name for share in usage(host).tenants] == ["globex"]
    assert check(host).damage == []


@pytest.mark.anyio
async def test_an_erasure_that_stops_anywhere_can_be_run_again(world):
    host, key = world.host("a").host, {"project_key": "-p", "session_id": SESSION}
    for steps in range(1, 200):
        world.backend.objects = {n: d for n, d in world.backend.objects.items() if "meta/" in n}
        await SessyncStore(tenant="acme").append(key, [{"type": "user", "uuid": "u"}])
        try:
            with world.fault(steps, "fail"):
                erase(host, "acme")
            break
        except StoreUnavailableError:
            erase(host, "acme")
        finally:
            assert data_left(world) == []
    assert 10 < steps < 199


@pytest.mark.anyio
async def test_erasing_takes_the_copy_that_a_daemon_of_the_release_stored(world):
    a = world.host("a")
    first_run(a, "secret")
    a.sync()
    await tell_store(a, "acme")

    erase(a.host, "acme")
    a.sync(Mode.REPAIR)

    assert data_left(world) == []


@pytest.mark.anyio
async def test_erasing_leaves_a_terminals_session_that_was_imported(world):
    a = world.host("a")
    first_run(a, "mine", entrypoint="cli")
    a.sync()
    await tell_store(a, "acme")

    erase(a.host, "acme")

    assert world.forks() == [["mine"]]


@pytest.mark.anyio
async def test_a_tenants_transcript_is_neither_mirrored_nor_followed_but_can_be_restored(world):
    a, b = world.host("a"), world.host("b")
    first_run(a, "secret")
    await tell_store(a, "acme")
    stored = dict(world.backend.objects)

    assert list(pending(a.host)) == a.sync() == Follower(b.host).poll() == []
    with pytest.raises(UsageError, match="is a tenant's"):
        flush(a.host, lambda: as_pending(a.host, [a.local()])).require_stored()
    assert (world.backend.objects, read_status(a.host).warnings) == (stored, [])

    a.restore()
    a.ask("support looks at it")
    a.sync()
    assert world.forks() == [["secret", "support looks at it"]]
    assert len(select(a.host, Query(), "acme", None, sized=False, by_size=False)[0]) == 1
    erase(a.host, "acme")
    assert data_left(world) == []


@pytest.mark.anyio
async def test_a_run_that_no_store_claimed_is_held_back_and_named(world):
    a = world.host("a")
    post_notice(a.settings.claude_dir, "a process that crashed")
    first_run(a, "whose?")

    assert a.sync() == []
    (warning,) = read_status(a.host).warnings
    assert f"sessync sync --again {SESSION}" in warning

    a.sync(Mode.REPAIR | Mode.AGAIN)
    assert (world.forks(), read_status(a.host).warnings) == ([["whose?"]], [])


@pytest.mark.anyio
@pytest.mark.parametrize("entrypoint", ["cli", "sdk-cli", "sdk-py"])
async def test_other_sessions_are_mirrored_while_tenants_are_served(world, entrypoint):
    a = world.host("a")
    post_notice(a.settings.claude_dir, "a service")
    first_run(a, "no tenant's", entrypoint=entrypoint)
    if entrypoint == "sdk-py":
        await tell_store(a, None)
    assert len(a.sync()) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
@pytest.mark.parametrize(("flags", "is_mirrored"), [((), True), (("--session-mirror",), False)])
def test_a_run_is_held_back_only_if_it_has_a_store(world, flags, is_mirrored):
    a = world.host("a")
    post_notice(a.settings.claude_dir, "a service")
    first_run(a, "still running")
    command = [sys.executable, "-c", "import sys; print(flush=True); sys.stdin.read()", *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cli:
        cli.stdout.readline()
        started = Path(f"/proc/{cli.pid}/stat").read_text().rpartition(")")[2].split()[19]
        said = {"pid": cli.pid, "sessionId": SESSION, "procStart": started}
        write_file(a.settings.claude_dir / f"sessions/{cli.pid}.json", json.dumps(said).encode())
        assert (bool(a.sync()), read_status(a.host).warnings) == (is_mirrored, [])


@pytest.mark.anyio
async def test_a_tenant_named_like_a_directorys_key_does_not_see_that_directory(world):
    a = world.host("a")
    a.ask("in a terminal")
    a.sync()
    folder = a.local().folder
    store, key = SessyncStore(tenant=folder), {"project_key": folder, "session_id": SESSION}
    assert (await store.load(key), await store.list_sessions(folder)) == (None, [])
    await store.append(key, [{"type": "user", "uuid": "u"}])
    assert [share.name for share in usage(a.host).tenants] == [folder]
    erase(a.host, folder)
    assert world.forks() == [["in a terminal"]]


@pytest.mark.parametrize(
    "options",
    [
        *({"tenant": name} for name in ("", " acme", "a\nb", "x" * 201, 7)),
        {"tenant": "acme", "any_project": True},
        {"key": "not a key"},
        {"key": Key.generate().text, "key_file": "key.txt"},
    ],
)
def test_bad_arguments_are_refused_at_once(world, options):
    with pytest.raises(SessyncError):
        SessyncStore(**options)


@pytest.mark.anyio
async def test_instances_share_one_client_and_its_threads(world, monkeypatch):
    made = []
    monkeypatch.setattr(connection, "connect", lambda _: made.append(1) or world.backend)
    before, stores = threading.active_count(), [SessyncStore(tenant=f"t{n}") for n in range(60)]
    for store in stores:
        await store.append({"project_key": "-p", "session_id": "s"}, [{"type": "user"}])
    assert len(made) == 1
    assert threading.active_count() - before < 40
