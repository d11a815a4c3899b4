"""Notices two agents that report under one name, as nodes made from one image do."""

import math

from railwatch.wire.topics import SILENT_AFTER_S


class Twins:
    def __init__(self) -> None:
        # By node, when each of its last two connections was heard, the latest last.
        self._heard_s: dict[str, dict[str, float]] = {}
        self._alternated_s: dict[str, float] = {}

    def hear(self, name: str, connection_id: str, now_s: float) -> None:
        """A reconnect replaces a connection for good. Only a twin's speaks again."""
        heard = self._heard_s.setdefault(name, {})
        if connection_id in heard and connection_id != next(reversed(heard)):
            self._alternated_s[name] = now_s
        heard.pop(connection_id, None)
        heard[connection_id] = now_s
        if len(heard) > 2:
            del heard[next(iter(heard))]

    def are_two(self, name: str, now_s: float) -> bool:
        return now_s - self._alternated_s.get(name, -math.inf) <= SILENT_AFTER_S
