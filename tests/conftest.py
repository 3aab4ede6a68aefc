"""Fixtures for all tests. None of them can see the real home, credentials or network."""

import contextlib
import gc
import logging
import os
import signal
import string

import pytest
from hypothesis import HealthCheck, settings

from tests.support.machine import DUMMY_ENV, Machine
from tests.support.minio import Minio
from tests.support.mock_api import MockAPI
from tests.support.release import release, released  # noqa: F401 (fixtures)
from tests.support.s3 import S3Server
from tests.support.world import World

settings.register_profile(
    "sessync",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("sessync")

# A shell's background job ignores SIGINT, and every process that a test starts would too.
signal.signal(signal.SIGINT, signal.default_int_handler)

_FOREIGN = ("AWS_", "BOTO_", "SESSYNC_", "CLAUDE", "ANTHROPIC_", "XDG_", "GIT_", "NOTIFY_SOCKET")


@pytest.hookimpl(optionalhook=True)  # The other versions run without xdist.
def pytest_xdist_auto_num_workers():
    """Tests spend a fifth of their time waiting for a process or a timer."""
    return (os.cpu_count() or 1) + 1


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks every test module and library again.


def _isolate(patch, home):
    for name in list(os.environ):
        if name.startswith(_FOREIGN) or name.lower().endswith(("_proxy", "_ca_bundle")):
            patch.delenv(name)
    # With no XDG variable set, every XDG folder is under this home.
    for name, value in {**DUMMY_ENV, "HOME": str(home)}.items():
        patch.setenv(name, value)
    return home


@pytest.fixture(scope="session", autouse=True)
def _isolated_session(tmp_path_factory):
    """Covers fixtures of a wider scope than one test."""
    with pytest.MonkeyPatch.context() as patch:
        _isolate(patch, tmp_path_factory.mktemp("home"))
        yield


@pytest.fixture(autouse=True)
def scratch_home(tmp_path_factory):
    """This test's ``$HOME``. It is outside ``tmp_path``, and outlasts ``monkeypatch.undo()``."""
    with pytest.MonkeyPatch.context() as patch:
        yield _isolate(patch, tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def moto():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield S3Server(server.get_host_and_port()[1])
    server.stop()


@pytest.fixture
def bucket(minio):
    return minio.new_bucket()


@pytest.fixture
def model():
    with MockAPI() as api:
        yield api


@pytest.fixture
def machines(tmp_path, model):
    """Make machines that share a store: a ``Bucket``, a path, or else ``tmp_path / "store"``.

    With ``store=None`` none is set, so the machine uses its config or its default.
    """
    letters = iter(string.ascii_lowercase)

    def make(name=None, store=tmp_path / "store", env=None):
        name = name or f"host-{next(letters)}"
        store_env = getattr(store, "env", {"SESSYNC_STORE": str(store)} if store else {})
        return Machine(tmp_path / name, name, model=model, env={**store_env, **(env or {})})

    return make


@pytest.fixture
def world(tmp_path):
    with contextlib.closing(World(tmp_path)) as made:
        yield made


@pytest.fixture
def pair(world):
    """Two hosts of the world, which both hold a session that has had one turn."""
    a, b = world.host("a"), world.host("b", "work/b")
    a.ask("start")
    a.answer("started")
    a.sync()
    b.restore()
    return a, b
