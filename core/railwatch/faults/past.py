"""What a ledger keeps besides its open faults: the cleared ones, and operators' acks."""

from collections.abc import Container

from msgspec import Struct

from railwatch.faults.model import Fault
from railwatch.util.units import DAY_S

_MAX_OF_ONE_FAULT = 10
_MAX_PAST = 300
# Our choice: a fault has recurred if it was cured once within a day, or twice within a week.
_RETURNS = ((1, DAY_S), (2, 7 * DAY_S))


class Past(Struct, frozen=True):
    fault: Fault
    device_key: str
    cleared_unix_s: float
    # It ended by a reset or a reboot.
    cured: bool
    # The device has been replaced since.
    replaced: bool = False


class PastFaults(Struct):
    # Oldest first.
    past: list[Past] = []
    # By id, each acked fault as it was then. An ack outlasts a fault that comes and goes.
    acked: dict[str, Fault] = {}
    # How many the bounds have pushed out of `past`.
    dropped: int = 0

    def add(self, past: Past) -> None:
        """A fault that comes and goes pushes out its own episodes, and no others."""
        before = len(self.past)
        same = [each for each in self.past if each.fault.id == past.fault.id]
        if len(same) >= _MAX_OF_ONE_FAULT:
            self.past.remove(same[0])
        self.past = [*self.past[1 - _MAX_PAST :], past]
        self.dropped += before + 1 - len(self.past)

    def of(self, device_key: str, codes: Container[str]) -> list[Past]:
        return [
            p for p in self.past if p.device_key == device_key and p.fault.code in codes and not p.replaced
        ]

    def failed_cure(self, device_key: str, codes: Container[str], at_s: float) -> Past | None:
        """The latest fault that a reset or a reboot cleared, if one raised at `at_s` counts as recurring."""
        cured = [past for past in self.of(device_key, codes) if past.cured]
        for cures, within_s in _RETURNS:
            recent = [past for past in cured if -1 <= at_s - round(past.cleared_unix_s) <= within_s]
            # One reboot can cure several of the codes.
            if len({round(past.cleared_unix_s) for past in recent}) >= cures:
                return recent[-1]
        return None
