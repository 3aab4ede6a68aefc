import pytest

from sessync.backends.connect import connect
from sessync.config import load_settings
from tests.support.garage import Garage


@pytest.fixture(scope="session")
def garage(tmp_path_factory):
    with Garage(tmp_path_factory.mktemp("garage")) as server:
        yield server


@pytest.fixture
def open_s3():
    """Connect to a ``Bucket``, or to its URL at another endpoint."""

    def open_s3(bucket, **flags):
        flags = {"store": bucket.url, "endpoint": bucket.server.url, **flags}
        return connect(load_settings(**flags))

    return open_s3
