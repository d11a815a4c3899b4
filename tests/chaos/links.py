"""One process's link to the broker, as a TCP proxy that can be cut, or left half open."""

import asyncio
import contextlib


class Link:
    def __init__(self, broker_port):
        self._broker_port, self._pairs, self.state = broker_port, {}, "up"

    async def open(self):
        self._server = await asyncio.start_server(self._carry, "127.0.0.1", 0)
        return self._server.sockets[0].getsockname()[1]

    def cut(self):
        self.state = "cut"
        for ends in list(self._pairs):
            for end in ends:
                end.transport.abort()

    def half_open(self, deaf_end):
        """That end keeps its connection for good, and is told nothing. The other sees it close."""
        self.state = "silent"
        for ends in list(self._pairs):
            self._pairs[ends] = "deaf"
            ends[1 - deaf_end].transport.abort()

    def close(self):
        self._server.close()
        self.cut()

    async def _carry(self, near_in, near_out):
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(near_out):
            if self.state != "up":
                while self.state != "cut" and await near_in.read(65536):
                    pass
                return
            far_in, far_out = await asyncio.open_connection("127.0.0.1", self._broker_port)
            self._pairs[ends := (near_out, far_out)] = "open"
            await asyncio.gather(self._pump(ends, near_in, far_out), self._pump(ends, far_in, near_out))
            far_out.close()
            del self._pairs[ends]

    async def _pump(self, ends, source, sink):
        with contextlib.suppress(OSError):
            while data := await source.read(65536):
                if self._pairs[ends] == "open" and not sink.is_closing():
                    sink.write(data)
        if self._pairs[ends] == "open":
            sink.close()
