import pytest

from sessync.backends.keys import Key
from tests.support.copies import Copy
from tests.support.world import Inline


@pytest.fixture(autouse=True)
def _one_step_at_a_time(monkeypatch):
    """So that a fault at the n-th request always hits the same one."""
    monkeypatch.setattr("sessync.sync.local.batch.ThreadPoolExecutor", lambda *_: Inline())


@pytest.fixture
def rotated(world):
    """A copy of the world's store, which is encrypted, under another key."""
    world.key = Key.generate().text
    return Copy(world, Key.generate().text)


@pytest.fixture(params=["same key", "new key"])
def copy(request, world, rotated):
    return rotated if request.param == "new key" else Copy(world, world.key)
