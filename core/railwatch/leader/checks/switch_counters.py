"""Asks the monitor for the switches' error counters during a check. The check goes on without them."""

import asyncio
from collections.abc import Awaitable, Callable

from railwatch.checks import kinds
from railwatch.checks.cabling import Cabling
from railwatch.checks.link_errors import ErrorLog, Reading
from railwatch.checks.outcome import Outcome
from railwatch.checks.targets import Target
from railwatch.checks.verdict import Defect
from railwatch.errors import RailwatchError
from railwatch.wire.links import LinkErrors

ReadErrors = Callable[[], Awaitable[LinkErrors]]
# Each may have taken a whole timeout. Our choice.
_MOST_FAILURES = 2


class SwitchCounters:
    def __init__(self, cabling: Cabling, outcome: Outcome) -> None:
        self.log = ErrorLog(cabling)
        self._cabling = cabling
        self._outcome = outcome
        self._read: ReadErrors | None = None
        self._failures: list[str] = []
        self._has_latest = False
        # How many of the outcome's tests the log has the routes of.
        self._tests_seen = 0

    async def begin(self, read: ReadErrors) -> None:
        """If this first reading fails, no other is tried."""
        if self._cabling.cables:
            self._read = read
            if not await self.read():
                self._read = None

    async def read(self) -> bool:
        """Returns whether the log has a new reading."""
        self._has_latest = False
        if not self._read or len(self._failures) >= _MOST_FAILURES:
            return False
        now_s = asyncio.get_running_loop().time
        asked_s = now_s()
        self._add_routes()
        try:
            counters = await self._read()
        except RailwatchError as error:
            self._failures.append(str(error))
            return False
        self.log.add(Reading(counters, asked_s, now_s()))
        self._has_latest = True
        return True

    def why_unverified(self, target: Target, lane: str) -> str:
        """Why a load with no errors must not clear a port's fault for errors. Empty if it may.

        Only the switch counts the damage to what a port sends.
        """
        label = target.label(lane)
        cable = self._cabling.cables.get((target.name, lane))
        if label not in target.erred_before or not cable or cable.far.port_name:
            return ""
        cause = ""
        if self._has_latest:
            cause = self.log.why_blind(cable.far)
        elif self._failures and (self.log.has_begun or self._cabling.site.is_discovered):
            cause = f"the switches' error counters were not read: {self._failures[-1]}"
        return f"{label} had errors before and could not be verified, since {cause}" if cause else ""

    async def read_if_tested(self) -> None:
        if len(self._outcome.tests) > self._tests_seen:
            await self.read()

    def conclude(self) -> None:
        outcome = self._outcome
        is_vague = any(each.is_of_fabric or each.defect is Defect.UNCONFIRMED for each in outcome.verdicts)
        has_trunks = any(cable.is_trunk for cable in self._cabling.fabric.cables)
        if self._failures and (self.log.has_begun or (is_vague and has_trunks)):
            cause = self._failures[0]
            outcome.notes.append(
                f"the switches' error counters, which name a bad cable, were not read: {cause}"
            )
        outcome.verdicts += self.log.verdicts(outcome.tested)
        outcome.notes += self.log.notes()

    def _add_routes(self) -> None:
        lanes = {lane for _, lane in self._cabling.cables}
        for result in self._outcome.tests[self._tests_seen :]:
            if len(result.nodes) > 1:
                own = result.at_least | result.values if result.test == kinds.RAIL else lanes
                self.log.add_traffic(result.nodes, own)
        self._tests_seen = len(self._outcome.tests)
