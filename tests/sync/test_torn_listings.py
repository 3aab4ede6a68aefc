"""A listing of several pages misses what another host writes between them. That is no damage."""

import contextlib
import itertools

import pytest

from sessync.ops import view
from sessync.ops.check import check
from sessync.ops.compact import compact as compact_all
from sessync.store.objects import MEMORY_SCOPE, SessionObjects
from sessync.sync.memory import bindings as memory
from sessync.sync.memory.tree import settled_memory
from sessync.sync.push.flush import flush
from tests.support.world import SESSION, World, find, said


def compact(reader, _version):
    compact_all(reader.host)[1].raise_failure("compacted")


def history(reader, _version):
    assert not view.whole_tree(find(reader.host, SESSION)).problems


def verify(reader, _version):
    assert not check(reader.host).damage


def restore(reader, _version):
    reader.restore()
    assert ["0", "1", "2", "3"] in [said(path.read_bytes()) for path in reader.transcripts()]


def restore_at(reader, version):
    assert reader.said(reader.restore(at=version).id) == ["0", "1", "2", "3"]


def at_every_step(tmp_path, scene):
    """``scene`` returns a read, and what another host does in the middle of it."""
    for step in itertools.count(1):
        with contextlib.closing(World(tmp_path / str(step))) as world:
            read, write = scene(world)
            world.backend.page_size, written = 2, []
            with world.fault(step, lambda: written.append(write())):  # noqa: B023
                read()
            if not written:
                assert step > 4
                return


@pytest.mark.parametrize("read", [compact, history, verify, restore, restore_at])
@pytest.mark.parametrize("packs", [False, True])
def test_a_session_that_changes_while_it_is_listed(tmp_path, read, packs):
    def scene(world):
        first, forker, reader = world.host("a"), world.host("b"), world.host("c")
        for text in "0123":
            first.ask(text)
            (tracked,) = first.sync()
            if text == "0":
                forker.restore()

        def write():
            for text in "xyzw":  # The first of these sort before the page that comes next.
                forker.ask(text)
                forker.sync()
            if packs:
                compact(forker, None)

        return lambda: read(reader, tracked.tip), write

    at_every_step(tmp_path, scene)


def test_memory_that_branches_while_it_is_listed(tmp_path):
    def remember(peer, text):
        peer.side_file("memory/MEMORY.md").write_text(text)
        flush(peer.host).raise_failure("sent")

    def scene(world):
        a, b = world.host("a"), world.host("b")
        a.ask("hello")
        b.ask("hello", session=SESSION.replace("1", "2"))
        for text in ("1", "22", "333"):
            remember(a, text)
        (key,) = (binding.key for binding in memory.bindings(a.host).values())

        def read():
            assert not settled_memory(
                SessionObjects(world.objects().store, key, MEMORY_SCOPE)
            ).lost_tips

        return read, lambda: [remember(b, "x" * size) for size in range(1, 5)]

    at_every_step(tmp_path, scene)
