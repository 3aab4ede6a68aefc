"""Every kind of content that has been frozen as a fixture gets a new key, and none is unknown."""

import shutil
from pathlib import Path

import pytest

from sessync.backends.directory import DirectoryBackend
from sessync.backends.keys import Key
from sessync.errors import DamagedError
from sessync.ops.check import AREAS
from sessync.ops.copy import parts
from sessync.ops.delete import delete
from sessync.store import code, code_removal
from tests.format.test_code import SESSION
from tests.support.copies import Copy
from tests.support.world import find

FORMAT = Path(__file__).parents[2] / "format"
STORES = sorted(str(path.parent.relative_to(FORMAT)) for path in FORMAT.rglob("meta"))
UNNAMED = {"v1-memories": ["p4144c6d14cadf81531a9ac0928893ed0"]}
"""Memory of a place where no session was written, so that nothing says what its key is of."""


def thaw(world, store):
    world.backend = DirectoryBackend(shutil.copytree(FORMAT / store, world.root / "frozen"))
    key_file = (FORMAT / store).parent / "key.txt"
    world.key = key_file.read_text() if key_file.exists() else None
    return Copy(world, Key.generate().text)


def names_in(store):
    files = (path for path in (FORMAT / store).rglob("*") if path.is_file())
    return [path.relative_to(FORMAT / store).as_posix() for path in files]


def test_each_area_of_a_store_has_a_rule():
    names = (name for store in STORES for name in names_in(store))
    known = {n.split("/")[0] + "/" for n in names if parts.belongs_to(n)[0] != parts.UNKNOWN}
    assert known == set(AREAS) - {"meta/"}


@pytest.mark.parametrize("store", STORES)
def test_it_is_the_same_under_a_new_key(world, store):
    copy = thaw(world, store)
    unnamed = UNNAMED.get(store, [])
    assert [note.rpartition("/")[2] for note in copy.run().notes] == [f"{k}." for k in unnamed]
    copy.assert_same()
    assert copy.run(forgetful=True).objects == 0
    keys = [
        {name.split("/")[1] for name in names if name.startswith("memory/")}
        for names in (copy.backend.objects, names_in(store))
    ]
    assert sorted(keys[0] & keys[1]) == unnamed


def test_code_that_was_pruned_or_deleted_goes_only_when_asked(world):
    copy, host = thaw(world, "v1-code/store"), world.host("a").host
    copy.run()
    before = dict(copy.backend.objects)
    code_removal.remove(host.store, code_removal.Unused(entries={min(code.entries(host.store))}))
    copy.run()
    assert copy.backend.objects == before
    copy.run(deletes=True)
    copy.assert_same()

    delete(host, find(host, SESSION))
    copy.run(deletes=True)
    assert not any(name.startswith("code/") for name in copy.backend.objects)


def test_code_that_was_deleted_from_the_copy_does_not_come_back(world):
    copy = thaw(world, "v1-code/store")
    copy.run()
    with copy.reader() as host:
        delete(host, find(host, SESSION))
    assert copy.run().objects == 0


@pytest.mark.parametrize("is_lost", [False, True])
def test_damaged_code_is_reported(world, is_lost):
    copy = thaw(world, "v1-code/store")
    pack = max(world.root.glob("frozen/code/packs/*/*/*"))
    pack.write_bytes(pack.read_bytes()[:-1])
    if is_lost:
        pack.unlink()
    (damage,) = copy.run(fails=DamagedError).damage
    assert pack.parent.name in damage
