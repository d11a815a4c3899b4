"""DCMI's fault events, as the codes that each chip has had since its last sample."""

import threading
from collections import defaultdict

from railwatch.readings import RESET_FINISHED, Code
from railwatch_agent.collectors import dcmi

_MAX_CODES_PER_CHIP = 128


class FaultEvents:
    """Collects events on the library's thread, until the next sample takes them."""

    def __init__(self) -> None:
        # Set if the subscription failed, so that no event will come.
        self.trouble: dcmi.DcmiError | None = None
        self._lock = threading.Lock()
        # Both by logic id. A code that came and went between two samples is in both.
        self._raised: dict[int, dict[str, Code]] = defaultdict(dict)
        self._recovered: dict[int, set[str]] = defaultdict(set)

    def add(self, event: dcmi.FaultEvent) -> None:
        with self._lock:
            raised = self._raised[event.logic_id]
            recovered = self._recovered[event.logic_id]
            if event.code == RESET_FINISHED:
                raised.clear()
            if len(raised) + len(recovered) >= _MAX_CODES_PER_CHIP and event.code not in raised:
                return
            if event.assertion == dcmi.RECOVERED:
                recovered.add(event.code)
                if event.code in raised:
                    raised[event.code].unpolled = False
            else:
                once = event.assertion == dcmi.ONCE or event.code == RESET_FINISHED
                raised[event.code] = Code(event.name, event.severity, once, unpolled=not once)

    def take(self, logic_id: int) -> tuple[dict[str, Code], list[str]]:
        with self._lock:
            return self._raised.pop(logic_id, {}), sorted(self._recovered.pop(logic_id, ()))
