"""Takes apart a file from `kubectl logs --prefix`, which has the logs of several containers.

Read as one log, one pod's steps would seem to follow another's error, as if the job had gone on.
"""

import re
from collections.abc import Iterable

from railwatch.jobs.diagnosis.log_scan import Hit, LogScan, Progress

PREFIX = re.compile(rb"\[pod/[a-z0-9.-]{1,253}/[a-z0-9-]{1,63}\] ")
# Our choice, to bound the memory. The lines of any more are read as one log.
_MAX_CONTAINERS = 10_000


class PrefixedLog:
    def __init__(self, name: str) -> None:
        self._name = name
        # By prefix.
        self._containers: dict[bytes, tuple[LogScan, list[Hit | Progress]]] = {}

    def read(self, lines: Iterable[bytes]) -> None:
        """A long line may come in pieces. One with no prefix is of the container before it."""
        prefix = b""
        number = 1
        for line in lines:
            if found := PREFIX.match(line):
                is_kept = found[0] in self._containers or len(self._containers) < _MAX_CONTAINERS
                prefix = found[0] if is_kept else b""
                line = line[found.end() :]
            if prefix not in self._containers:
                self._containers[prefix] = LogScan(self._name), []
            scan, items = self._containers[prefix]
            scan.number = number
            items += scan.feed(line)
            number += line.endswith(b"\n")

    def finish(self) -> list[tuple[LogScan, list[Hit | Progress]]]:
        """Each container's scan, and what it has found."""
        return [(scan, [*items, *scan.finish()]) for scan, items in self._containers.values()]
