"""Notices two agents that report under one name, as nodes made from one image do."""

import math

from railwatch.wire.topics import SILENT_AFTER_S


class Twins:
    def __init__(self) -> None:
        # By node, its last two connections, the latest last.
        self._connections: dict[str, tuple[str, str]] = {}
        self._alternated_s: dict[str, float] = {}

    def hear(self, name: str, connection_id: str, now_s: float) -> None:
        """A reconnect replaces a connection for good. Only a twin's speaks again."""
        before, latest = self._connections.get(name, ("", ""))
        if connection_id != latest:
            self._connections[name] = latest, connection_id
            self._alternated_s |= {name: now_s} if connection_id == before else {}

    def are_two(self, name: str, now_s: float) -> bool:
        return now_s - self._alternated_s.get(name, -math.inf) <= SILENT_AFTER_S
