import pytest

from sessync.ops.session_store import connection
from sessync.sdk import SessyncStore
from tests.support.world import World


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def world(tmp_path, monkeypatch):
    """Every adapter in the test uses this world's store."""
    world = World(tmp_path)
    monkeypatch.setattr(connection, "connect", lambda _settings: world.backend)
    monkeypatch.setattr("sessync.log._level", None)  # As in a program that only imports sessync.
    yield world
    world.close()


@pytest.fixture
def store(world):
    return SessyncStore()


@pytest.fixture
def other(world):
    """As in another process."""
    return SessyncStore()
