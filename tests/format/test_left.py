"""A header's ``left``, frozen. ``python -m tests.format.test_left FOLDER`` wrote it once."""

import contextlib
import hashlib
import json
import shutil
import sys
import time
from pathlib import Path

from sessync.backends.keys import Key
from sessync.ops.check import check
from sessync.store.commit import left_by
from sessync.store.tree import load_conversations
from sessync.sync.local.host import Host
from sessync.sync.push.flush import flush
from tests.format.freeze import settings, write
from tests.support.repos import git
from tests.support.scenes import files_under
from tests.support.workload import Conversation
from tests.support.world import find

FROZEN = Path(__file__).parent / "v1-left"


def freeze(root):
    """A turn ends in a checkout that has one new file, and lacks a committed one."""
    write((app := root / "app") / "old.py", "old\n")
    for command in ("init --initial-branch=parser", "add .", "commit --message=first"):
        git(app, *command.split())
    (app / "old.py").unlink()
    write(app / "draft.py", "unfinished\r\n")
    key, talk = Key.generate().text, Conversation(str(app), 0, time.time())
    with contextlib.closing(Host(settings(root, "one", key))) as host:
        write(talk.path(host.settings.claude_dir), talk.exchange("hello").decode())
        flush(host).raise_failure("sent")
    shutil.copytree(root / "store", FROZEN / "store")
    (FROZEN / "key.txt").write_text(f"{key}\n")


def test_it_names_the_edits_and_the_release_reads_past_it(released, tmp_path):
    store = shutil.copytree(FROZEN / "store", tmp_path / "store")
    key, before = (FROZEN / "key.txt").read_text(), files_under(store)
    (session,) = (path.name for path in (store / "sessions").iterdir())

    old = released(env={"SESSYNC_KEY": key})
    assert json.loads(old.sessync("check", "--repair", "--json").stdout)["repaired"] == []
    old.sessync("restore", session, "--cwd", old.project())
    assert files_under(store) == before

    with contextlib.closing(Host(settings(tmp_path, "two", key))) as host:
        assert check(host).damage == []
        (branch,) = load_conversations(find(host, session))
    left, digest = left_by(branch.tip.header), hashlib.sha256(b"unfinished\n").hexdigest()[:6]
    assert (left.host, left.branch) == ("one", "parser")
    assert left.edits == {"draft.py": digest, "old.py": ""}


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
