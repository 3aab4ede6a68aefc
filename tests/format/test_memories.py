"""A shared memory and a join, frozen. ``python -m tests.format.test_memories`` wrote them once."""

import contextlib
import shutil
import tempfile
from pathlib import Path

from sessync.ops.check import check
from sessync.sync.local.host import Host
from sessync.sync.memory.bindings import restore_memory
from sessync.sync.pull.restore import Request, restore
from tests.cases.checkouts import notes, remember, set_memory_dir
from tests.format.freeze import project_folder, say, settings
from tests.support.world import find

FROZEN = Path(__file__).parent / "v1-memories"


def opened(root, name):
    return contextlib.closing(Host(settings(root, name, None)))


def share(host):
    """Give all projects one folder, which lies in the config dir, where a sidecar sees it."""
    set_memory_dir(host.settings.claude_dir / "settings.json", "~/.claude/notes")
    return host.settings.claude_dir / "notes"


def bring(host, session, place="app"):
    request = Request(host.locator(), f"/home/{host.settings.host}/{place}")
    return restore(host, find(host, session), request)


def freeze(root):
    with opened(root, "one") as one, opened(root, "two") as two, opened(root, "all") as every:
        remember(project_folder(one) / "memory", "one")
        say(one, "first", "hello")
        remember(two.claude.projects / "-srv-app/memory", "two")
        here = bring(two, "first").origin
        restore_memory(two, "", here, "/srv/app")
        restore(two, find(two, "first"), Request(two.locator(), "/srv/app"))
        remember(share(every), "shared")
        say(every, "second", "hello")
    shutil.copytree(root / "store", FROZEN)


def test_a_joined_and_a_shared_memory_open_whole_and_the_release_leaves_them(released, tmp_path):
    store = shutil.copytree(FROZEN, tmp_path / "store")
    before = sorted(store.glob("memory/*/*"))
    assert sorted(path.name[0] for path in store.glob("memory/*")) == ["p", "p", "s"]
    old = released()
    old.sessync("check", "--repair")
    old.sessync("restore", "first", "--cwd", old.project())
    assert sorted(store.glob("memory/*/*")) == before
    assert notes(old.transcript("first").parent / "memory") == ["one", "two"]

    with opened(tmp_path, "new") as new, opened(tmp_path, "all") as every:
        assert check(new).damage == []
        bring(new, "first")
        assert notes(project_folder(new) / "memory") == ["one", "two"]
        folder = share(every)
        bring(every, "second")
        assert notes(folder) == ["shared"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        freeze(Path(scratch))
