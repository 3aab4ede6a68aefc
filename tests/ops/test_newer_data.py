"""What a newer version stored is named as such, and nothing drops it."""

import pytest

from sessync.backends.encrypted import EncryptedBackend
from sessync.backends.keys import Key
from sessync.errors import DamagedError, NewerDataError
from sessync.ops.check import check
from sessync.ops.compact import compact
from sessync.ops.delete import inactive, prune
from sessync.store.commit import Record
from sessync.store.objects import all_objects
from sessync.store.tree import load_tree
from sessync.store.writer import CommitWriter, with_fields
from sessync.sync.push.flush import flush
from tests.support.world import SESSION


def plant(objects, record, **fields):
    tip = list(load_tree(objects).nodes.values())[-1]
    writer = CommitWriter(objects, tip, 0, with_fields(**fields))
    writer.add(record, b"new")
    return writer.finish()


def tidy_up(world, peer):
    """Returns the notes of a check that found no damage and removed nothing."""
    before = set(world.backend.objects)
    report = check(peer.host, repair=True)
    assert report.damage == []
    assert before <= set(world.backend.objects)
    compact(peer.host)
    return " ".join(report.notes)


def test_a_commit_of_a_later_version(world, pair):
    a, b = pair
    plant(world.objects(), Record("transcript.jsonl"), version=2)
    planted = world.segments()[-1]
    with pytest.raises(NewerDataError, match="Upgrade sessync"):
        b.restore()

    a.ask("more")
    a.restart()
    assert not flush(a.host).failed
    assert "from a newer sessync" in tidy_up(world, a)
    world.time += 1000
    prune(a.host, inactive(a.host, world.time), world.time)
    assert planted in world.segments()


def test_a_later_version_whose_hash_is_wrong_is_damage(world, pair):
    plant(world.objects(), Record("transcript.jsonl"), version=2)
    name = world.segments()[-1]
    world.backend.objects[name[:-32] + "0" * 32] = world.backend.objects.pop(name)
    with pytest.raises(DamagedError) as raised:
        pair[1].restore()
    assert not isinstance(raised.value, NewerDataError)


def test_names_of_no_known_pattern(world, pair):
    names = {f"sessions/{SESSION}/f0.0-novel-1", "novel/1", "memory/p0/novel"}
    world.backend.objects |= dict.fromkeys(names, b"new")
    assert "3 names in the store" in tidy_up(world, pair[0])
    assert names <= set(world.backend.objects)


@pytest.mark.parametrize(("path", "version"), [("notes/a.md", 1), ("memory/a.md", 2)])
def test_a_memory_commit_from_a_newer_version(world, pair, path, version):
    a, _ = pair
    a.write_file("memory/MEMORY.md", "one")
    flush(a.host)
    (objects,) = all_objects(a.host.store, "memory")
    planted = plant(objects, Record(path, keep=0), version=version)

    a.write_file("memory/MEMORY.md", "two")
    assert not flush(a.host).failed
    tidy_up(world, a)
    objects.refresh()
    assert objects.chain(planted.id, planted.header.depth)


def test_a_later_kind_of_encryption(world):
    sealed = EncryptedBackend(world.backend, Key(bytes(32)))
    world.backend.put("name", b"sessync\x02" + bytes(100))
    with pytest.raises(NewerDataError):
        sealed.get("name")
