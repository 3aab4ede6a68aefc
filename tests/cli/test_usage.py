"""Sizes, through the installed command."""

import json

from sessync.backends.keys import Key
from tests.support.scenes import start_session

AS_A_TENANT = """
    import anyio
    from sessync.sdk import SessyncStore

    key = {"project_key": "-work", "session_id": "of-acme"}
    anyio.run(SessyncStore(tenant="acme").append, key, [{"type": "user", "uuid": "u"}])
"""


def test_sizes_are_the_buckets_own_by_session_project_ref_and_tenant(machines, bucket):
    a = machines(store=bucket, env={"SESSYNC_KEY": Key.generate().text})
    project = a.project(git_remote="git@example.com:team/app.git")
    large = start_session(a, " ".join(str(n**3) for n in range(9000)), seed=1)
    a.sessync("sync", "--ref", "pr-1", cwd=project)
    small = start_session(a, seed=2)
    a.sessync("sync")
    a.sdk(AS_A_TENANT)
    stored = bucket.server.client.list_objects_v2(Bucket=bucket.name)["Contents"]

    def size(part):
        return sum(item["Size"] for item in stored if part in item["Key"])

    sizes = {name: size(f"sessions/{name}/") for name in (large.id, small.id, "of-acme")}
    listed = json.loads(a.sessync("list", "--sort", "size", "--limit", "2", "--json").stdout)
    assert [(item["id"], item["bytes"]) for item in listed] == list(sizes.items())[:2]
    assert "SIZE" in a.sessync("list", "--size", "--tenant", "acme").stdout

    found = json.loads(a.sessync("usage", "--json").stdout)
    shares = [tuple(s.values()) for kind in ("projects", "refs", "tenants") for s in found[kind]]
    assert shares == [
        ("example.com/team/app", 2, sizes[large.id] + sizes[small.id]),
        ("pr-1", 1, sizes[large.id]),
        ("acme", 1, sizes["of-acme"]),
    ]
    assert (found["bytes"], found["areas"]["catalog"]) == (size(""), size("catalog/"))
