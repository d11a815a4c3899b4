"""Runs one check's tests on groups of nodes. What goes wrong in one group stays there."""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence

from railwatch.checks import trials
from railwatch.checks.baseline import Baseline, Key
from railwatch.checks.failure import Failure
from railwatch.checks.outcome import Outcome
from railwatch.checks.search.layout import Layout
from railwatch.checks.targets import Target
from railwatch.checks.trials import TestResult
from railwatch.errors import RailwatchError
from railwatch.leader.participants import Participants
from railwatch.rpc.agent_client import NodeError
from railwatch.runtime.tasks import first_of
from railwatch.topology.graph import Topology
from railwatch.traffic.plan import Round, renumber
from railwatch.traffic.tally import Tally
from railwatch.v1 import probe_pb2 as pb

# Starting torch from a shared file system, and forming a group, can take minutes.
TEST_S = 300.0
_LOOK_S = 0.5


class NotTaken(Exception):
    """The test could not be done, for a cause that is this node's and says nothing of its hardware."""

    def __init__(self, node: str) -> None:
        self.node = node


class Tester:
    def __init__(
        self,
        crew: Participants,
        outcome: Outcome,
        targets: Mapping[str, Target],
        topology: Topology,
        baseline: Baseline,
        seed: int,
    ) -> None:
        self.crew, self.outcome, self.check = crew, outcome, outcome.check
        self.targets, self.topology, self.baseline, self.seed = targets, topology, baseline, seed

    def ready(self) -> list[Target]:
        return [target for name, target in self.targets.items() if name in self.crew.leased]

    def begin(self, tests: int) -> None:
        self.outcome.rounds.append(tests)

    def taken(self, test: str, group: Sequence[Target]) -> TestResult:
        nodes = tuple(target.name for target in group)
        return TestResult(len(self.outcome.rounds), test, nodes, key=Key(test, group[0].hardware, len(group)))

    def keep(self, *tests: TestResult) -> list[TestResult]:
        for taken in tests:
            self.outcome.keep(taken)
        return list(tests)

    async def perform(
        self, round_: Round, taken: TestResult, timeout_s: float, settle: bool = False
    ) -> tuple[list[pb.Measurement], Tally]:
        """A test that outlasts its time has failed, which `taken` is told."""
        self.crew.next_task_id = renumber(round_, self.crew.next_task_id)
        measurements, tally = list[pb.Measurement](), Tally(round_)

        def keep(new: Iterable[pb.Measurement]) -> bool:
            measurements.extend(new)
            return any(each.error for each in measurements)

        async def work() -> None:
            if running := await self.crew.set_up(round_, tally, keep):
                await running.run(settle)

        async def watch_leases() -> None:
            while not (lost := round_.keys() - self.crew.leased):
                await asyncio.sleep(_LOOK_S)
            raise NotTaken(min(lost))

        try:
            async with asyncio.timeout(timeout_s := self.check.test_timeout_s or timeout_s):
                await first_of(work(), watch_leases())
        except TimeoutError:
            taken.errors.append(Failure(f"no result in {timeout_s:.0f} s"))
        except NodeError as error:
            await self._take_note(error, taken.test)
            raise NotTaken(error.node) from None
        return measurements, tally

    async def _take_note(self, error: NodeError, test: str) -> None:
        try:
            await self.crew.renew(error.node)
            self.outcome.gaps[error.node][f"{test}: {error.cause}"] = None
        except NodeError as lost:
            self.crew.leased.discard(error.node)
            self.outcome.skip_unavailable(error.node, lost.cause)

    async def devices(self, target: Target, duration_s: float = trials.DEVICE_S) -> list[TestResult]:
        matmul, memory = (self.taken(name, [target]) for name in (trials.MATMUL, trials.MEMORY))
        measurements, _ = await self.perform(
            trials.device_round([target], duration_s), matmul, TEST_S + duration_s
        )
        for label in (
            set(target.accelerators) - {each.device for each in measurements} if matmul.errors else ()
        ):
            matmul.troubles.append((target.name, label, "setup", f"its test gave {matmul.errors[0].text}"))
        trials.read_devices(matmul, memory, measurements)
        return self.keep(matmul, memory)

    async def rails(
        self, pair: Sequence[Target], lanes: Collection[str] = (), duration_s: float = trials.RAIL_S
    ) -> list[TestResult]:
        """Given lanes, it is a test of those under a long load, and their counters matter."""
        taken, long = self.taken(trials.RAIL, pair), bool(lanes)
        left = set(lanes) or pair[0].ports.keys() & pair[1].ports.keys()
        while left:
            round_, errors = trials.rails_round(pair, left, duration_s, in_turn=not long), len(taken.errors)
            measurements, tally = await self.perform(round_, taken, TEST_S + duration_s, settle=long)
            trials.read_rails(taken, tally, measurements)
            taken.troubles += trials.rising_errors(tally, measurements) * long
            # Those that a failure cut short are run again without it.
            left = (
                left - taken.values.keys()
                if len(taken.errors) > errors and left & taken.values.keys()
                else set()
            )
        return self.keep(taken)

    async def collective(
        self, test: str, group: Sequence[Target], kind: pb.CollectiveKind.ValueType
    ) -> list[TestResult]:
        taken, check = self.taken(test, group), self.check
        asked, timeout_s = (
            trials.asked_of(check, kind, trials.backend_of(check, group)),
            TEST_S + 2 * len(group),
        )
        far = len(Layout(self.topology, taken.nodes).racks) > 1
        taken.key = Key(trials.collective_name(check, asked), group[0].hardware, len(group), 0, far)
        try:
            round_ = trials.collective_round(check, group, asked, check.test_timeout_s or timeout_s)
        except RailwatchError as error:
            taken.notes.append(f"{test}: {error}")
            return self.keep(taken)
        measurements, _ = await self.perform(round_, taken, timeout_s)
        trials.read_collective(taken, asked, measurements)
        return self.keep(taken)
