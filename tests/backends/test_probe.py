"""Stores that fall short in one way each."""

import zlib

import pytest

from sessync.backends.base import PAGE_SIZE, Page, list_all
from sessync.backends.directory import DirectoryBackend
from sessync.backends.probe import probe
from sessync.errors import AccessDeniedError, StoreUnavailableError


class ListsByHash(DirectoryBackend):
    def list(self, prefix, *, after="", limit=PAGE_SIZE, shallow=False):
        names = super().list(prefix, after=after, shallow=shallow).names
        names.sort(key=lambda name: zlib.crc32(name[-3:].encode()))
        return Page(sorted(names[:limit]), len(names) > limit)


class GivesOnePage(DirectoryBackend):
    def list(self, prefix, **options):
        return Page(super().list(prefix, **options).names, more=False)


class IgnoresDelimiters(DirectoryBackend):
    def list(self, prefix, **options):
        return super().list(prefix, **options | {"shallow": False})


class ListsLate(DirectoryBackend):
    def list(self, prefix, **options):
        return Page([], more=False)


class DeniesDeletes(DirectoryBackend):
    def delete(self, names):
        raise AccessDeniedError


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (ListsByHash, "in order"),
        (GivesOnePage, "page after page"),
        (IgnoresDelimiters, "delimiter"),
        (ListsLate, "at once"),
    ],
)
def test_a_store_that_lacks_something_is_refused_and_left_empty(tmp_path, kind, cause):
    with pytest.raises(StoreUnavailableError, match=cause):
        probe(kind(tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_where_deleting_is_denied_each_further_probe_leaves_one_object(tmp_path):
    backend = DeniesDeletes(tmp_path)
    assert not probe(backend)
    before = len(list_all(backend, ""))
    assert not probe(backend)
    assert len(list_all(backend, "")) == before + 1
