"""Detects two agents that report under one name, as happens with nodes cloned from one image."""

import math

from railwatch.wire.topics import SILENT_AFTER_S


class DuplicateNames:
    """An agent that reconnects never uses its old connection again. Two that alternate are two agents."""

    def __init__(self) -> None:
        # By node, its previous connection and its latest.
        self._connections: dict[str, tuple[str, str]] = {}
        self._alternated_s: dict[str, float] = {}

    def record(self, name: str, connection_id: str, now_s: float) -> None:
        previous, latest = self._connections.get(name, ("", ""))
        if connection_id == latest:
            return
        self._connections[name] = latest, connection_id
        if connection_id == previous:
            self._alternated_s[name] = now_s

    def is_duplicated(self, name: str, now_s: float) -> bool:
        return now_s - self._alternated_s.get(name, -math.inf) <= SILENT_AFTER_S
