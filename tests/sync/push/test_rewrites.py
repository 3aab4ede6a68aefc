"""A rewritten transcript is stored as it is, whatever interrupts its push."""

import contextlib

import pytest

from sessync.errors import SessyncError, StoreUnavailableError
from sessync.store.commit import COMMIT_BYTES


def compact(peer):
    lines = peer.read().splitlines(keepends=True)
    peer.rewrite(peer.line("system", subtype="compact_boundary") + b"".join(lines[-2:]))


def drop_the_last_line(peer):
    peer.rewrite(b"".join(peer.read().splitlines(keepends=True)[:-1]))


@pytest.fixture
def a(world):
    a = world.host("a")
    a.ask("one", "two", "three")
    a.answer("four")
    a.sync()
    return a


def restored(world):
    fresh = world.host(f"fresh-{len(world.hosts)}")
    fresh.restore()
    return fresh.said()


@pytest.mark.parametrize("rewrite", [compact, drop_the_last_line])
def test_a_rewrite_outlasts_a_failure_after_side_files_filled_a_commit(world, a, rewrite):
    before = a.said()
    rewrite(a)
    a.write_file("session/tool-results/big.txt", "y" * (COMMIT_BYTES + 1000))
    with world.failing_commit(2), pytest.raises(StoreUnavailableError):
        a.sync()
    assert restored(world) == before

    a.sync()
    assert restored(world) == a.said()


@pytest.mark.parametrize("step", range(1, 5))
def test_a_rewrite_outlasts_a_file_that_is_replaced_again_meanwhile(world, a, step):
    compact(a)
    with world.fault(step, lambda: a.rewrite(a.read())), contextlib.suppress(SessyncError):
        a.sync()
    a.sync()
    assert restored(world) == ["three", "four"]
