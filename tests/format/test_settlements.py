"""A settled fork, frozen. ``python -m tests.format.test_settlements`` wrote it once."""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

from sessync.ops.check import check
from sessync.ops.settle import Fork
from sessync.sync.local.host import Host
from sessync.sync.pull.restore import Request, restore
from tests.format.freeze import FORKED, settings
from tests.support.scenes import files_under
from tests.support.world import find, said

HERE = Path(__file__).parent
FROZEN = HERE / "v1-settlements"
KEY = (HERE / "v1/encrypted/key.txt").read_text().strip()
"""What is frozen is added to that store, whose fork it settles."""


def store_in(root, *parts):
    for part in (HERE / "v1/encrypted/store", *parts):
        shutil.copytree(part, root / "store", dirs_exist_ok=True)
    return root / "store"


def last_said(root):
    """On a new host, under the session's id and then in its sibling."""
    with contextlib.closing(Host(settings(root, "new", KEY))) as host:
        result = restore(host, find(host, FORKED), Request(host.locator()))
        assert check(host).damage == []
    paths = (Path(result.transcript).with_stem(name) for name in (FORKED, *result.siblings))
    return [said(path.read_bytes())[-1] for path in paths]


def freeze(root):
    """It chooses the side that would not have had the id."""
    before = files_under(store := store_in(root))
    with contextlib.closing(Host(settings(root, "three", KEY))) as host:
        fork = Fork(host, find(host, FORKED))
        fork.settle(fork.sides[1])
    for path in files_under(store).keys() - before.keys():
        (target := FROZEN / path.relative_to(store)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)


def test_a_settlement_decides_and_the_release_leaves_it_alone(released, tmp_path):
    store_in(tmp_path / "open")
    unsettled = last_said(tmp_path / "open")
    before = files_under(store := store_in(tmp_path, FROZEN))
    assert sum("-settled-" in path.name for path in before) == 1

    old = released(env={"SESSYNC_KEY": KEY})
    assert json.loads(old.sessync("check", "--repair", "--json").stdout)["repaired"] == []
    old.sessync("restore", FORKED, "--cwd", old.project())
    assert said(old.transcript(FORKED).read_bytes())[-1] == unsettled[0]
    assert len(old.transcripts()) == 2
    assert before.items() <= files_under(store).items()
    assert last_said(tmp_path) == unsettled[::-1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        freeze(Path(scratch))
