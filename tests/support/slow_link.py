"""A loopback TCP relay that stands for the network between a host and its S3 server.

It adds delay, caps bandwidth each way, counts requests and bytes, and can fail on demand.
With an ``SSLContext`` it serves HTTPS. Use ``link.url`` as the endpoint.
"""

import asyncio
import collections
import re
import threading
import time

REQUEST_LINE = re.compile(rb"(GET|PUT|POST|HEAD|DELETE) (\S+) HTTP/1\.1\r\n")


class SlowLink:
    def __init__(self, upstream_port: int, rtt_ms: float = 0, mbit: float = 0, tls=None) -> None:
        self.down = False  # while set, every connection is cut
        self.lose_put_replies = 0  # this many PUTs are carried out, but never answered
        self._upstream, self._delay = upstream_port, rtt_ms / 2000
        self._seconds_per_byte = 8 / (mbit * 1e6) if mbit else 0
        self._busy_until = {"up": 0.0, "down": 0.0}
        self._generation = 0
        self.reset()
        self._loop = asyncio.new_event_loop()
        self._writers: set[asyncio.StreamWriter] = set()
        listen = asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls)
        self._server = self._loop.run_until_complete(listen)
        port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{port}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        self.close()

    def close(self) -> None:
        """Cut every connection and stop listening."""
        if self._loop.is_closed():
            return
        asyncio.run_coroutine_threadsafe(self._hang_up(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def go_silent(self) -> None:
        """As after a change of network: open connections swallow all, and new ones work."""
        self._generation += 1

    def cut(self) -> None:
        """End the open connections. New ones work."""
        for writer in list(self._writers):
            self._loop.call_soon_threadsafe(writer.transport.abort)

    @property
    def open_connections(self) -> int:
        return len(self._writers) // 2

    def reset(self) -> None:
        self.requests: collections.Counter[str] = collections.Counter()
        self.bytes = {"up": 0, "down": 0}

    async def _hang_up(self) -> None:
        self.down = True
        self._server.close()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for writer in self._writers:
                writer.transport.abort()
            await asyncio.wait(tasks, timeout=0.05)

    async def _serve(self, client_in, client_out) -> None:
        writers = [client_out]
        self._writers.add(client_out)
        try:
            if self.down:
                return
            server_in, server_out = await asyncio.open_connection("127.0.0.1", self._upstream)
            writers.append(server_out)
            self._writers.add(server_out)
            doomed: list[bool] = []
            await asyncio.gather(
                self._relay("up", client_in, server_out, doomed),
                self._relay("down", server_in, client_out, doomed),
            )
        except OSError:
            pass
        finally:
            self._writers.difference_update(writers)
            for writer in writers:
                writer.close()

    async def _relay(self, way, reader, writer, doomed) -> None:
        in_flight: asyncio.Queue = asyncio.Queue()
        generation = self._generation

        async def deliver() -> None:
            while (item := await in_flight.get()) and not writer.is_closing():
                await asyncio.sleep(item[0] - time.monotonic())
                if generation == self._generation:
                    writer.write(item[1])
            writer.close()

        delivery = asyncio.create_task(deliver())
        try:
            while (data := await reader.read(1 << 18)) and not self.down:
                if generation != self._generation:
                    continue
                if way == "up" and (request := REQUEST_LINE.match(data)):
                    verb = request[1].decode()
                    self.requests["LIST" if b"list-type=" in request[2] else verb] += 1
                    if verb == "PUT" and self.lose_put_replies:
                        self.lose_put_replies -= 1
                        doomed.append(True)
                if way == "down" and doomed and not data.startswith(b"HTTP/1.1 100"):
                    break
                self.bytes[way] += len(data)
                start = max(self._busy_until[way], time.monotonic())
                self._busy_until[way] = start + len(data) * self._seconds_per_byte
                in_flight.put_nowait((self._busy_until[way] + self._delay, data))
        finally:
            in_flight.put_nowait(None)
            await delivery
