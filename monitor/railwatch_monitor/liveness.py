"""The `monitor` topic. A monitor reads its own message back as a clock, and any other's as a rival."""

import asyncio
import time
import uuid

import msgspec

from railwatch.bus.connection import Connection
from railwatch.errors import RailwatchError
from railwatch.util.names import this_host
from railwatch.util.text import clean
from railwatch.wire.topics import SILENT_AFTER_S

_EVERY_S = 0.5
# How long a new monitor listens for another before it says anything.
_LISTEN_S = 3 * _EVERY_S


class _Message(msgspec.Struct):
    instance: str
    host: str
    started_unix_s: float
    monotonic_s: float
    simulated: bool


class Liveness:
    def __init__(self, topic: str, simulated: bool) -> None:
        self._topic, self._simulated = topic, simulated
        self.instance, self._started_unix_s = uuid.uuid4().hex[:16], time.time()
        self.leading = asyncio.Event()
        # When it sent the last message that has come back on this connection.
        self.horizon_s: float | None = None
        self._rival: _Message | None = None
        self._unanswered = 0

    @property
    def broker_is_down(self) -> bool:
        """By turns and not by time, so that a monitor which was itself frozen blames no broker."""
        return self._unanswered * _EVERY_S >= SILENT_AFTER_S

    def receive(self, payload: bytes, retained: bool) -> bool:
        """Returns whether it could be read."""
        try:
            echo = msgspec.json.decode(payload, type=_Message)
        except (ValueError, RecursionError, msgspec.DecodeError):
            return False
        is_older = (echo.started_unix_s, echo.instance) < (self._started_unix_s, self.instance)
        if echo.instance == self.instance:
            self.horizon_s, self._unanswered = echo.monotonic_s, 0
        # Two that started apart, as across a broker's outage, meet as leaders: the younger yields.
        elif not retained and (is_older or not self.leading.is_set()):
            self._rival = echo
        return True

    async def take_the_lead(self) -> None:
        if not self.leading.is_set():
            await asyncio.sleep(_LISTEN_S)
            self._yield_to_rival()
            self.leading.set()

    async def speak(self, connection: Connection) -> None:
        while True:
            echo = _Message(
                self.instance, this_host(), self._started_unix_s, time.monotonic(), self._simulated
            )
            await connection.publish(self._topic, msgspec.json.encode(echo), qos=1)
            await asyncio.sleep(_EVERY_S)
            self._yield_to_rival()

    async def count_silence(self) -> None:
        while True:
            await asyncio.sleep(_EVERY_S)
            self._unanswered += 1

    def _yield_to_rival(self) -> None:
        if self._rival:
            raise RailwatchError(f"this cluster already has a monitor, on {clean(self._rival.host, 64)}")
