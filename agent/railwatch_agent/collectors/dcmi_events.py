"""DCMI's fault events, as the codes that each chip has had since its last sample."""

import threading
from collections import defaultdict

from railwatch.readings import RESET_FINISHED, Code
from railwatch_agent.collectors import dcmi

_MOST_CODES_OF_A_CHIP = 128


class Events:
    def __init__(self) -> None:
        # Why there are none, if the subscription failed.
        self.trouble: dcmi.DcmiError | None = None
        self._lock = threading.Lock()
        # By logic id. A poll does not list every code that an event raises, such as a link's.
        self._raised: dict[int, dict[str, Code]] = defaultdict(dict)
        # One that came and went between two samples is still reported, once.
        self._unreported: dict[int, dict[str, Code]] = defaultdict(dict)

    def add(self, event: dcmi.Event) -> None:
        with self._lock:
            raised, unreported = self._raised[event.logic_id], self._unreported[event.logic_id]
            if event.code == RESET_FINISHED:
                raised.clear()
                unreported.clear()
            if event.assertion == dcmi.RECOVERED:
                raised.pop(event.code, None)
            elif len(raised | unreported) < _MOST_CODES_OF_A_CHIP:
                once = event.assertion == dcmi.ONCE or event.code == RESET_FINISHED
                unreported[event.code] = Code(event.name, event.severity, once)
                if not once:
                    raised[event.code] = unreported[event.code]

    def take(self, logic_id: int) -> dict[str, Code]:
        with self._lock:
            return self._unreported.pop(logic_id, {}) | self._raised[logic_id]
