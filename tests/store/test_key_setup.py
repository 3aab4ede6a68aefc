"""First uses of a store that race, and keys that don't fit."""

import pytest

from sessync.backends.connect import connect
from sessync.backends.keys import Key
from sessync.config import load_settings
from sessync.errors import StoreUnavailableError, WrongKeyError
from sessync.store import key_setup
from sessync.store.store import Store


@pytest.fixture
def settings(tmp_path):
    return load_settings(store=tmp_path / "store")


def test_first_uses_that_race_with_different_keys_write_no_data(settings, monkeypatch):
    backend, key = connect(settings), Key.generate()
    put = backend.put

    def put_as_a_rival_does(name, data):
        put(f"meta/1-abc-{Key.generate().id}", b"")
        put(name, data)

    monkeypatch.setattr(backend, "put", put_as_a_rival_does)
    with pytest.raises(WrongKeyError, match="at once"):
        key_setup.set_up_encrypted(settings, backend, key)
    with pytest.raises(WrongKeyError, match="at once"):
        Store(settings, backend).put("sessions/x/y", b"data")
    assert backend.list("", shallow=True).names == ["meta/"]
    assert key_setup.held_key(settings, []) == key


def test_the_loser_of_a_race_keeps_no_key_that_nothing_uses(settings, monkeypatch):
    backend, save = connect(settings), key_setup._save

    def save_while_a_rival_sets_up(*args):
        backend.put("meta/1-abc-plain", b"")
        return save(*args)

    monkeypatch.setattr(key_setup, "_save", save_while_a_rival_sets_up)
    with pytest.raises(WrongKeyError):
        key_setup.set_up_encrypted(settings, backend, Key.generate())
    assert Store(settings, backend).key is None


def test_the_key_outlasts_a_set_up_whose_reply_was_lost(settings, monkeypatch):
    backend, key = connect(settings), Key.generate()
    put = backend.put

    def put_and_fail(name, data):
        put(name, data)
        raise StoreUnavailableError

    monkeypatch.setattr(backend, "put", put_and_fail)
    with pytest.raises(StoreUnavailableError):
        key_setup.set_up_encrypted(settings, backend, key)
    assert Store(settings, backend).key == key


def test_a_plain_store_takes_no_key(settings):
    backend = connect(settings)
    Store(settings, backend).set_up()
    with pytest.raises(WrongKeyError, match="not encrypted"):
        key_setup.import_key(settings, backend, Key.generate())
    assert not settings.keys_dir.exists()


def test_the_key_can_be_shown_while_the_store_is_down(settings, monkeypatch):
    backend, key = connect(settings), Key.generate()
    key_setup.set_up_encrypted(settings, backend, key)

    def down(*_, **__):
        raise StoreUnavailableError

    monkeypatch.setattr(backend, "list", down)
    assert key_setup.key_to_show(settings, backend) == key
