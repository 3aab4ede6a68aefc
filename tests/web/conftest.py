import asyncio

import pytest
from aiohttp.test_utils import TestClient, TestServer

from sessync.web.server import create_app


@pytest.fixture
def get(world):
    """Ask the page on a host of its own. The reply's text is in ``page``."""

    async def connect():
        client = TestClient(TestServer(create_app(world.host("viewer").host, "secret")))
        await client.start_server()
        return client

    async def fetch(path="/", *, status=200, method="GET", headers=None, **query):
        params = {"token": "secret", **query}
        reply = await client.request(method, path, params=params, headers=headers)
        reply.page = await reply.text(errors="replace")
        assert reply.status == status, reply.page
        return reply

    with asyncio.Runner() as runner:
        client = runner.run(connect())
        yield lambda *args, **options: runner.run(fetch(*args, **options))
        runner.run(client.close())
