"""Stands in for a fleet's agents, and runs the real check against them with no broker and no gRPC."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

from bench.simulator import published
from bench.simulator.clock import VirtualLoop
from bench.simulator.cluster import Cluster
from bench.simulator.gpu_work import CollectiveWork, DeviceWork, slot_of
from bench.simulator.rdma_work import RdmaWork
from bench.simulator.work import AFTER_FAILURE_S, DIED, Placed, Work, failure
from railwatch.checks import plan
from railwatch.checks.report import CheckReport
from railwatch.errors import RailwatchError
from railwatch.leader.checks.run import CheckOptions, CheckRun
from railwatch.leader.participants import Participants
from railwatch.leader.round import Keep
from railwatch.rpc.agent_client import NodeBusy, NodeRefused
from railwatch.rpc.sockets import START_LEAD_S
from railwatch.traffic import limits
from railwatch.traffic.plan import Round
from railwatch.traffic.tally import Tally
from railwatch.v1 import control_pb2
from railwatch.v1 import probe_pb2 as pb
from railwatch.wire.links import LinkErrors

_VERBS_SET_UP_S = 1.0
_TORCH_SET_UP_S = 10.0
_SETTLE_S = 1.0
_SWEEP_S = 3.0
# An agent's own check of its tasks costs more than running them here, so only small fleets make it.
_MOST_NODES_THAT_CHECK_TASKS = 16


class Checked(NamedTuple):
    report: CheckReport
    # By node, what its agent was told at the end.
    sent: dict[str, control_pb2.SetVerdictsRequest]
    duration_s: float


class _Stub:
    def __init__(self, node: str, sent: dict[str, control_pb2.SetVerdictsRequest]) -> None:
        self._node = node
        self._sent = sent

    async def Describe(self, request: object, timeout: float) -> control_pb2.DescribeResponse:
        return control_pb2.DescribeResponse(node=self._node, simulated=True)

    async def SetVerdicts(self, request: control_pb2.SetVerdictsRequest, timeout: float) -> None:
        self._sent.setdefault(self._node, control_pb2.SetVerdictsRequest()).MergeFrom(request)


class Agents(Participants):
    """Busy nodes refuse their leases. Like a real agent, each node runs one test at a time."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__("simulated", {})
        self.cluster = cluster
        self.sent: dict[str, control_pb2.SetVerdictsRequest] = {}
        self.testing: set[str] = set()

    async def call(self, node: str, call: Callable[[Any], Awaitable[Any]]) -> Any:
        return await call(_Stub(node, self.sent))

    async def acquire(self, node: str, force: bool = False, timeout_s: float = 0.0) -> None:
        if node not in self.cluster.nodes:
            raise NodeBusy(node, "busy: a job is running")
        self.leased.add(node)

    async def release(self, nodes: Iterable[str]) -> None:
        self.leased.difference_update(list(nodes))

    async def renew(self, node: str) -> None:
        if node not in self.leased:
            raise NodeRefused(node, "the run has no lease")

    async def set_up(self, round_: Round, tally: Tally, keep: Keep) -> Any:
        cluster = self.cluster
        for node, own in round_.items():
            await self.renew(node)
            if len(cluster.names) <= _MOST_NODES_THAT_CHECK_TASKS:
                limits.check_tasks(own)
        tasks = [(cluster.nodes[node], task) for node, own in round_.items() for task in own]
        await asyncio.sleep(_VERBS_SET_UP_S if tally.tasks else _TORCH_SET_UP_S)
        dying = self._draw_dying(round_)
        failures = [
            failure(placed, error, pb.ERROR_SOURCE_WORKER) for placed, error in self._obstacles(tasks)
        ]
        # Half of the workers that die do so before the start.
        if dying and cluster.rng.random() < 0.5:
            failures += [failure(each, DIED, pb.ERROR_SOURCE_WORKER) for each in tasks if each[1].id in dying]
        cluster.crashed.update(each.node for each in failures)
        if keep(failures):
            return None
        dying.update(each.task_id for each in failures)
        return _ActiveRound(self, tasks, dying, tally, keep)

    def _obstacles(self, tasks: list[Placed]) -> Iterable[tuple[Placed, str]]:
        has_perftest = self.cluster.scenario.perftest
        for placed in tasks:
            node, task = placed
            if not has_perftest and task.rdma.perftest:
                yield placed, "ib_write_bw is not on the agent's PATH: install perftest"
            mig_gpus = node.hardware.mig_gpus
            if mig_gpus and task.HasField("collective") and slot_of(task.collective.device) < mig_gpus:
                yield placed, "NCCL cannot use a GPU in MIG mode"

    def _draw_dying(self, round_: Round) -> set[int]:
        cluster = self.cluster
        dying: set[int] = set()
        for name, tasks in round_.items():
            if worker := cluster.nodes[name].dying_worker:
                dying.update(task.id for task in tasks if task.HasField("rdma") == (worker == "verbs"))
            if cluster.rng.random() < cluster.scenario.crashes:
                dying.add(cluster.rng.choice(tasks).id)
        return dying


class _ActiveRound:
    """As in a real round, the first failure that the leader keeps ends the other tasks."""

    def __init__(
        self, agents: Agents, tasks: list[Placed], dying: set[int], tally: Tally, keep: Keep
    ) -> None:
        self._agents = agents
        self._tasks = tasks
        self._dying = dying
        self.tally = tally
        self._keep = keep
        self._error: RailwatchError | None = None

    def break_off(self, error: RailwatchError) -> None:
        self._error = self._error or error

    async def run(self, settle: bool) -> None:
        agents = self._agents
        nodes = {node.name for node, _ in self._tasks}
        if twice := nodes & agents.testing:
            raise AssertionError(f"{min(twice)} was given two tests at once")
        agents.testing |= nodes
        agents.cluster.crashed.update(
            node.name for node, task in self._tasks if self._dying and task.id in self._dying
        )
        try:
            await self._run(settle)
        finally:
            agents.testing -= nodes
            if not agents.testing:
                agents.cluster.traffic.forget()
        if self._error:
            raise self._error

    async def _run(self, settle: bool) -> None:
        now_s = asyncio.get_running_loop().time
        works = self._start(now_s() + START_LEAD_S)
        end_s = max(work.end_s for work in works)
        failures = sorted((each for work in works for each in work.failures), key=lambda each: each[0])
        stopped_s = end_s
        for at_s, measurement in failures:
            if at_s > stopped_s + AFTER_FAILURE_S:
                break
            # A stopped RDMA worker no longer waits for its retries to run out.
            if at_s > stopped_s and measurement.error_source == pb.ERROR_SOURCE_TRANSPORT:
                continue
            await asyncio.sleep(at_s - now_s())
            if self._keep([measurement]):
                stopped_s = min(stopped_s, at_s)
        await asyncio.sleep(min(end_s, stopped_s + AFTER_FAILURE_S) - now_s())
        self._keep([result for work in works for result in work.results(stopped_s)])
        if settle:
            await asyncio.sleep(_SETTLE_S)

    def _start(self, start_s: float) -> list[Work]:
        by_kind = defaultdict(list)
        for placed in self._tasks:
            by_kind[placed[1].WhichOneof("parameters")].append(placed)
        if "program" in by_kind:
            raise NotImplementedError("the simulator runs no site's programs")
        groups = defaultdict(list)
        for placed in by_kind["collective"]:
            groups[placed[1].collective.group].append(placed)
        common = (self._agents.cluster, start_s, self._dying)
        works: list[Work] = [CollectiveWork(*common, ranks) for ranks in groups.values()]
        if by_kind["device"]:
            works.append(DeviceWork(*common, by_kind["device"]))
        if by_kind["rdma"]:
            works.append(RdmaWork(*common, by_kind["rdma"], self.tally))
        return works


class SimulatedRun(CheckRun):
    async def publish_now(self) -> bool:
        return True

    async def monitor_is_reporting(self) -> bool:
        return True

    async def read_link_errors(self) -> LinkErrors:
        if not self._switch_ports:
            raise RailwatchError("the monitor does not sweep the fabric")
        await asyncio.sleep(_SWEEP_S)
        return self._switch_ports.read(asyncio.get_running_loop().time())

    async def against(self, agents: Agents) -> Checked:
        self.participants = agents
        self._switch_ports = agents.cluster.switch_ports
        await self._work()
        return Checked(self._ending or self.report(None), agents.sent, asyncio.get_running_loop().time())


def check(cluster: Cluster) -> Checked:
    """Runs `check run quick` on the whole fleet or, if the scenario says so, on its one idle node."""
    snapshot = published.snapshot(cluster)
    named = list(cluster.nodes) if cluster.scenario.alone else []
    options = CheckOptions(nodes=named, seed=cluster.seed, baselines=[{}], run_id="simulated")
    run = SimulatedRun(plan.quick(), snapshot, named or snapshot.names, options)
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(run.against(Agents(cluster)))
