"""Write the fixture of tenants and a ref's end: ``python -m tests.format.freeze_ends FOLDER``.

The one in ``tests/format/v1-ends`` is never written again.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import anyio

from sessync.backends.keys import Key
from sessync.ops.ref_job import RefJob
from sessync.ops.refs import end_ref, plan_ending
from sessync.sdk import SessyncStore
from sessync.sync.local.host import Host
from tests.format.freeze import DELETED, NAMED, project_folder, say, settings, write

TENANTS = ("acme", "-like-a-directory")
NOTE = "From a closed pull request.\n"


def freeze(root, target, key):
    one = Host(settings(root, "one", key))
    job = RefJob(one, "pr-1", "/home/one/app")
    job.start()
    write(project_folder(one) / "memory/MEMORY.md", NOTE)
    say(one, DELETED, "review this")
    job.finish()
    end_ref(one, plan_ending(one.store, "pr-1"))
    for tenant in TENANTS:
        store = SessyncStore(root / "store", tenant=tenant, key=key, claude_dir=root / "sdk")
        where = {"project_key": "-work", "session_id": NAMED}
        anyio.run(store.append, where, [{"type": "user", "uuid": tenant}])
    one.close()
    shutil.copytree(root / "store", target / "store")
    (target / "key.txt").write_text(f"{key}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        freeze(Path(scratch), Path(sys.argv[1]), Key.generate().text)
