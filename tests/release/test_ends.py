"""A deleted ref and a tenant, in a store that a host on the release shares."""

import json

from sessync.backends.keys import Key
from tests.support.scenes import files_under, start_session

APPEND = """
    import anyio, json, sys
    from sessync.sdk import SessyncStore

    async def main(text, project_key, tenant=None):
        key = {"project_key": project_key, "session_id": "s"}
        async with SessyncStore(**({"tenant": tenant} if tenant else {})) as store:
            await store.append(key, [{"type": "note", "uuid": text}])
            print(json.dumps([entry["uuid"] for entry in await store.load(key)]))

    anyio.run(main, *sys.argv[1:])
"""


def test_the_release_keeps_an_end_writes_later_notes_and_shares_a_tenant(
    machines, released, quick, tmp_path
):
    env = {"SESSYNC_KEY": Key.generate().text}
    first, later = (quick(released(name, env=env)) for name in ("first", "later"))
    new = quick(machines("new", env=env))

    def job(host, seed, note=None):
        host.sessync("restore", "--ref", "pr-1", "--if-exists", cwd=host.project())
        if note:
            path = start_session(host, seed=seed).path(host.claude_dir).with_name("memory")
            path.mkdir(exist_ok=True)
            (path / f"{note}.md").write_text(note)
        host.sessync("sync", "--ref", "pr-1", cwd=host.project())
        return [path.stem for path in host.claude_dir.glob("projects/*/memory/*")]

    job(first, 1, "old")
    new.sessync("delete", "--ref", "pr-1", "--yes")
    ends = files_under(tmp_path / "store/ended")
    job(later, 2, "later")
    later.sessync("check", "--repair")
    assert files_under(tmp_path / "store/ended") == ends != {}
    assert job(first.install(), 3) == job(new, 4) == ["later"]

    later.sdk(APPEND, "one", "acme")
    assert json.loads(new.sdk(APPEND, "two", "-any-where", "acme")) == ["one", "two"]
    assert json.loads(later.sdk(APPEND, "three", "acme")) == ["one", "two", "three"]
