"""Whatever hosts do, a search finds what a plain scan of every stored version finds."""

import contextlib
import json
import tempfile

from hypothesis import given, settings
from hypothesis import strategies as st

from sessync.claude.files import TRANSCRIPT
from sessync.errors import NoSuchSessionError
from sessync.fulltext.search import search
from sessync.ops import view
from sessync.ops.delete import delete
from sessync.store.branches import branch_at
from sessync.store.tree import load_tree
from sessync.sync.find import Query, resolve
from tests.support.browsing import sessync
from tests.support.world import World, entries, read_version

SESSIONS = ("one", "two")
TEXT = st.text('aAß会 "\\', min_size=1, max_size=4)
ACTIONS = ("say", "say", "say", "tear", "pull", "compact", "pack", "delete", "search")
STEP = st.tuples(st.sampled_from(ACTIONS), st.integers(0, 1), st.sampled_from(SESSIONS), TEXT)


def scan(world, text):
    found = set()
    for session in SESSIONS:
        objects = world.objects(session)
        nodes = load_tree(objects).nodes
        for node in nodes.values():
            for entry in entries(read_version(objects, branch_at(nodes, node))[TRANSCRIPT]):
                if "message" in entry and text.casefold() in entry["message"]["content"].casefold():
                    found.add((session, entry["uuid"]))
    return found


def check(world, reader, text):
    hits = search(reader.host, text, Query()).hits
    assert sorted((hit.id, hit.message) for hit in hits) == sorted(scan(world, text))
    assert [hit.time for hit in hits] == sorted((hit.time for hit in hits), reverse=True)
    assert search(reader.host, text, Query(limit=2)).hits == hits[:2]
    for hit in hits:
        found = resolve(reader.host, hit.session)
        with view.fetched(found.objects, view.choose_branch(reader.host, found, hit.at)) as files:
            view.Checkout(files).find_message(hit.message)


def act(world, peer, action, session, text):
    number = next(world.numbers)
    fields = json.loads(peer.message("user", f"{number:04}", session))
    fields["message"]["content"] = f"x{text}"
    said = json.dumps(fields).encode() + b"\n"
    if action == "tear":
        peer.append(said[:-30], session)
        peer.sync()
        peer.append(said[-30:], session)
    elif action == "compact":
        kept = peer.read(session).splitlines(keepends=True)[-1:]
        peer.rewrite(b"".join([*kept, said]), session)
    elif action == "say":
        peer.append(said, session)
    peer.sync()
    with contextlib.suppress(NoSuchSessionError):
        if action == "pull":
            peer.restore(session)
        elif action == "pack":
            sessync(peer, "compact")
        elif action == "delete":
            delete(peer.host, resolve(peer.host, session).objects)


@settings(max_examples=20)
@given(st.lists(STEP, min_size=6, max_size=14))
def test_search_finds_what_a_plain_scan_finds(steps):
    with tempfile.TemporaryDirectory() as root, contextlib.closing(World(root)) as world:
        peers, reader = [world.host("a"), world.host("b")], world.host("reader")
        act(world, peers[0], "say", "one", "a")
        peers[1].restore("one")
        for action, who, session, text in steps:
            if action != "search":
                act(world, peers[who], action, session, text)
                search(reader.host, "x", Query(limit=0))
            elif text.strip():
                check(world, reader, text)
        check(world, reader, "X")
        check(world, world.host("newcomer"), "a")
