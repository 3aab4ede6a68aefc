"""What a release has stored opens whole in every later one."""

import contextlib
import shutil
from pathlib import Path

import pytest

from sessync.errors import NoSuchSessionError
from sessync.ops.check import check
from sessync.store.objects import SessionObjects
from sessync.store.refs import read_ref
from sessync.store.tree import load_tree
from sessync.sync.find import Query, list_sessions
from sessync.sync.local.host import Host
from sessync.sync.local.state_dir import state_directory
from sessync.sync.pull.restore import Request, restore
from sessync.sync.push.flush import flush
from tests.format.freeze import DELETED, FORKED, NAMED, project_folder, say, settings
from tests.format.read_store import conversations
from tests.support.world import find, said

SIDES = [["first", "second", "only on one"], ["first", "second", "only on two"]]


@pytest.fixture(params=["v1/plain", "v1/encrypted"])
def frozen(request):
    return Path(__file__).parent / request.param


@pytest.fixture
def key(frozen):
    return (frozen / "key.txt").read_text() if frozen.name == "encrypted" else None


@pytest.fixture
def host(frozen, key, tmp_path):
    shutil.copytree(frozen / "store", tmp_path / "store")
    with contextlib.closing(Host(settings(tmp_path, "one", key))) as opened:
        yield opened


def bring(host, session):
    return restore(host, find(host, session), Request(host.locator()))


def test_a_new_host_finds_and_restores_everything(host):
    assert check(host).damage == []
    assert any(segment.count > 1 for segment in SessionObjects(host.store, FORKED).listing.segments)
    assert {card.id: card.summary.label for card in list_sessions(host, Query())} == {
        FORKED: "first",
        NAMED: "A title",
    }
    assert len(list_sessions(host, Query("/home/one/app"))) == 2

    folder, result = project_folder(host), bring(host, FORKED)
    sides = [(folder / f"{name}.jsonl").read_bytes() for name in (FORKED, *result.siblings)]
    assert sorted(map(said, sides)) == SIDES
    assert b"/home/two" not in b"".join(sides)
    assert (folder / FORKED / "tool-results/out.txt").read_text() == "saved output\n"
    assert (folder / "memory/MEMORY.md").read_text() == "Prefers tabs.\n"

    (entry,) = read_ref(host.store, "job-1")
    assert said(Path(bring(host, entry.session_id).transcript).read_bytes()) == ["redacted"]
    with pytest.raises(NoSuchSessionError, match="deleted"):
        bring(host, DELETED)


@pytest.mark.parametrize("keeps_state", [True, False])
def test_the_host_that_wrote_it_carries_on(host, frozen, keeps_state):
    shutil.copytree(frozen / "claude", host.settings.claude_dir)
    if keeps_state:
        state_directory(host.settings).mkdir(parents=True)
        shutil.copy(frozen / "state.db", state_directory(host.settings))
        assert host.db.named(FORKED)[0].summary.messages == 3
    before = len(load_tree(SessionObjects(host.store, FORKED)).nodes)

    flush(host).raise_failure("sent")
    say(host, FORKED, "years later")

    tree = load_tree(SessionObjects(host.store, FORKED))
    assert len(tree.nodes) == before + 1
    assert sorted(fork.summary.messages for fork in tree.conversations) == [3, 4]
    assert SessionObjects(host.store, DELETED).listing.segments == []


def test_a_reader_written_from_the_docs_reads_it(frozen, key):
    found = conversations(frozen / "store", FORKED, key)
    assert sorted(said(files["transcript.jsonl"]) for files in found) == SIDES
    (named,) = conversations(frozen / "store", NAMED, key)
    assert said(named["transcript.jsonl"]) == ["redacted"]
