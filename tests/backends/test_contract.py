"""What the store may assume of every backend."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sessync.backends.base import MAX_OBJECT_BYTES, MissingObjectError, Page, list_all
from sessync.backends.directory import DirectoryBackend
from sessync.backends.encrypted import EncryptedBackend
from sessync.backends.keys import Key
from sessync.backends.metered import MeteredBackend
from sessync.backends.probe import probe

NAMES = ["meta/1", "s/a-1/x", "s/a/1", "s/a/2", "s/a/deep/3", "s/a0", "s/b/1", "s/c +%=~&/1", "top"]


@pytest.fixture(
    params=["directory", "moto", "minio", "minio-no-prefix", "garage", "encrypted", "metered"]
)
def backend(request, tmp_path, open_s3, monkeypatch):
    directory = DirectoryBackend(tmp_path / "store")
    match request.param:
        case "directory":
            return directory
        case "encrypted":
            return EncryptedBackend(directory, Key.generate())
        case "metered":
            return MeteredBackend(directory)
        case "minio-no-prefix":
            return open_s3(request.getfixturevalue("minio").new_bucket(prefix=""))
        case server:
            bucket = request.getfixturevalue(server).new_bucket()
            bucket.client.put_object(Bucket=bucket.name, Key=f"{bucket.prefix}-other/x", Body=b"")
            for name, value in bucket.server.env.items():
                monkeypatch.setenv(name, value)
            return open_s3(bucket)


@pytest.fixture
def filled(backend):
    for name in reversed(NAMES):
        backend.put(name, name.encode())
    return backend


def test_bytes_come_back_as_they_were_put(backend):
    for data in (bytes(range(256)) * 4000, b"", b"\r\n\0"):
        backend.put("a/b", data)
        assert backend.get("a/b") == data
    assert list_all(backend, "") == ["a/b"]


def test_a_new_store_is_empty(backend):
    assert backend.list("") == backend.list("s/", shallow=True) == Page([], more=False)
    with pytest.raises(MissingObjectError):
        backend.get("s/a")


def test_a_folder_is_not_an_object(filled):
    for name in ("s/a", "top/x"):
        with pytest.raises(MissingObjectError):
            filled.get(name)


def test_a_listing_is_sorted_and_may_start_inside_a_component(filled):
    for prefix in ("", "s", "s/", "s/a", "s/a/", "s/a/d", "s/c +", "top", "top/", "none/"):
        expected = [name for name in NAMES if name.startswith(prefix)]
        assert filled.list(prefix) == Page(expected, more=False), prefix


def test_a_shallow_listing_collapses_folders(filled):
    assert filled.list("", shallow=True).names == ["meta/", "s/", "top"]
    assert filled.list("s/a", shallow=True).names == ["s/a-1/", "s/a/", "s/a0"]


@pytest.mark.parametrize("shallow", [False, True])
def test_small_pages_add_up_to_the_whole(filled, shallow):
    whole = filled.list("s/", shallow=shallow).names
    for limit in (1, 2):
        pages = [filled.list("s/", limit=limit, shallow=shallow)]
        while pages[-1].more:
            assert len(pages[-1].names) == limit
            pages.append(filled.list("s/", after=pages[-1].names[-1], limit=limit, shallow=shallow))
        assert [name for page in pages for name in page.names] == whole


def test_a_listing_may_follow_a_name_that_is_not_there(filled):
    for after in ("a", "s/", "s/a/", "s/a/15", "s/az", "z"):
        expected = [name for name in NAMES if name.startswith("s/") and name > after]
        assert filled.list("s/", after=after).names == expected, after


def test_deleting_is_repeatable_and_leaves_no_folder(filled):
    for _ in range(2):
        filled.delete(["s/a/1", "s/a/2", "s/a/deep/3", "s/never/1"])
    filled.delete([])
    assert filled.list("s/a", shallow=True).names == ["s/a-1/", "s/a0"]
    with pytest.raises(MissingObjectError):
        filled.get("s/a/1")


def test_it_passes_the_probe_and_is_left_empty(backend):
    assert probe(backend)
    assert list_all(backend, "") == []


def test_threads_can_share_it(backend):
    names = [f"s/{n % 3}/{n:02}" for n in range(24)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: backend.put(name, name.encode()), names))
        assert list(pool.map(backend.get, names)) == [name.encode() for name in names]
    assert list_all(backend, "s/") == sorted(names)


def test_an_object_too_large_to_read_is_never_written(backend):
    with pytest.raises(ValueError, match="limit"):
        backend.put("big", bytes(MAX_OBJECT_BYTES + 1))
    assert list_all(backend, "") == []


def test_time_is_the_present_and_never_goes_back(backend):
    start, times = time.time(), []
    for _ in range(3):
        backend.put("x", b"")
        times.append(backend.now())
    assert times == sorted(times)
    assert start - 3 < times[0] < time.time() + 3
