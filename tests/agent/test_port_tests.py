"""The leader's tests of ports, through the agent's rounds, on simulated workers that can be made to fail."""

import asyncio
import dataclasses
import random

import pytest

from railwatch.checks import kinds, plan
from railwatch.checks.cabling import Cabling
from railwatch.checks.outcome import Outcome
from railwatch.checks.targets import RailPort, Target
from railwatch.config import AgentConfig
from railwatch.faults.model import Health
from railwatch.leader import round as leader_round
from railwatch.leader.checks import ports, tester
from railwatch.leader.participants import Participants
from railwatch.node.view import DeviceView, NodeView
from railwatch.rpc.agent_client import NodeRefused
from railwatch.topology.formats import detect
from railwatch.traffic import limits
from railwatch.v1 import control_pb2, node_pb2
from railwatch.v1 import probe_pb2 as pb
from railwatch_agent.hardware import TaskFailed
from railwatch_agent.probes.round import NodeRound, RoundContext
from railwatch_agent.simulation.devices import Ports
from railwatch_agent.simulation.fabric import SimulatedFabric
from railwatch_agent.simulation.injections import parse_injection
from railwatch_agent.simulation.traffic import SimulatedFollower

LANES = ["rail0", "rail1", "rail2"]
LINE = pytest.approx(380, rel=0.08)
SLOW = pytest.approx(152, rel=0.08)
DIED = TaskFailed("the worker died", pb.ERROR_SOURCE_WORKER)
NO_ANSWER = TaskFailed("retries ran out", pb.ERROR_SOURCE_TRANSPORT)


class Follower(SimulatedFollower):
    async def start(self, arguments, report):
        agent = self.agent
        spec = self._spec
        agent.specs.append(spec)
        failure = agent.failures.get(spec["rail"])
        if spec["perftest"]:
            failure = failure or agent.perftest_failure
        if failure:
            raise failure
        if agent.hangs or (agent.round_fails and spec["delay_s"]):
            await self.sleep(60)
            return {}
        self._is_short = True
        return await super().start(arguments, report)

    def _step(self, rates, step_s):
        step = super()._step(rates, step_s)
        if self.agent.slow_cpu and not self._spec["perftest"]:
            step["spare_s"] = 0.0
        return step


class Agent:
    """Stands for an agent's gRPC stub, and is its launcher."""

    def __init__(self, name, fabric):
        self.name = name
        self.fabric = fabric
        self.config = AgentConfig()
        self.failures = {}
        self.specs = []
        self.slow_cpu = False
        self.hangs = False
        self.has_perftest = True
        self.perftest_failure = None
        self.rounds = []

    @property
    def engines(self):
        return ["perftest" if tasks[0].rdma.perftest else "verbs" for tasks in self.rounds]

    @property
    def round_fails(self):
        return any(task.rdma.rail in self.failures for task in self.rounds[-1])

    async def launch(self, program):
        if program == "perftest" and not self.has_perftest:
            raise NodeRefused(self.name, "install perftest")
        worker = Follower(self.fabric, self.name, random.Random(1))
        worker.agent = self
        return worker

    def view(self):
        source = Ports(self.fabric, self.name)
        devices = [DeviceView(source._device(n), Health.HEALTHY, "", n, False) for n in range(len(LANES))]
        return NodeView(Health.HEALTHY, [], devices, [], {}, [], None, [])

    async def RenewLease(self, request, timeout):
        pass

    async def Prepare(self, request):
        limits.check_tasks(request.tasks)
        self.rounds.append(request.tasks)
        ignore = lambda *_: None  # noqa: E731
        context = RoundContext("run", self.name, "127.0.0.1", True, True, self, self.config, ignore, ignore)
        self.round = NodeRound(context, request.tasks, self.view())
        endpoints, failures = await self.round.prepare()
        for endpoint in endpoints:
            endpoint.rendezvous.CopyFrom(pb.Rendezvous(ip="127.0.0.1", port=2000))
        return control_pb2.PrepareResponse(endpoints=endpoints, failures=failures)

    async def Connect(self, request):
        return control_pb2.ConnectResponse(failures=await self.round.connect(request.peers))

    def Start(self, request):
        return Stream(self.round.start(0))

    async def Finish(self, request, timeout):
        self.round.finish(request.complete, request.settle)
        for _ in range(3):
            await asyncio.sleep(0.01)
            self.round.sampled(self.view())


class Stream:
    def __init__(self, responses):
        self.responses = responses

    def __aiter__(self):
        return self.responses

    def cancel(self):
        pass


class Rig:
    def __init__(self, folder, faults, settings):
        (folder / "topology.conf").write_text("SwitchName=leaf Nodes=a,b,c\n")
        topology = detect.load(folder / "topology.conf")
        self.fabric = SimulatedFabric(topology, 1, frozenset())
        self.fabric.injected.update(parse_injection(fault, topology, self.fabric.wiring) for fault in faults)
        self.a, self.b, self.c = (Agent(name, self.fabric) for name in "abc")
        participants = Participants("run", {})
        participants._agents = {"a": self.a, "b": self.b, "c": self.c}
        participants.leased = set("abc")
        rails = {lane: RailPort(n, f"nic{n}", 400.0) for n, lane in enumerate(LANES)}
        self.targets = {
            name: Target(name, node_pb2.Inventory(), [], dict(rails), [], "", False) for name in "abc"
        }
        self.outcome = Outcome(dataclasses.replace(plan.quick().checks[0], **settings))
        self.tester = tester.Tester(
            participants, self.outcome, self.targets, Cabling(topology, self.targets), {}, 1
        )

    async def pair(self, names="ab", **options):
        return await ports.pair(self.tester, [self.targets[name] for name in names], LANES, **options)


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(leader_round, "_AFTER_FAILURE_S", 0.2)
    return lambda *faults, **settings: Rig(tmp_path, faults, settings)


@pytest.mark.parametrize("queue_pairs", [1, 8])
async def test_a_pair_measures_each_rail_in_turn(rig, queue_pairs):
    own = rig("slow-cable:b/nic1", traffic_class=106, pkey=0x12)
    result = await own.pair(queue_pairs=queue_pairs)
    assert result.values == {"rail0": LINE, "rail1": SLOW, "rail2": LINE}
    assert all(min(result.sent[lane]) == result.values[lane] for lane in LANES)
    assert own.outcome.tests == [result] and result.key.test == kinds.RAIL
    specs = [task.rdma for task in own.a.rounds[0]]
    assert [spec.delay_s for spec in specs] == pytest.approx([0, 0.3, 0.6])
    assert {(len(s.queue_pairs), s.own_windows, s.traffic_class, s.pkey) for s in specs} == {
        (queue_pairs, queue_pairs > 1, 106, 0x12)
    }


@pytest.mark.parametrize(
    ("fault", "alone", "crossing"),
    [
        ("slow-nic:a/nic1", [LINE, SLOW, LINE], [SLOW, SLOW, LINE]),
        ("slow-node:a", [SLOW] * 3, [SLOW] * 3),
        ("slow-cable:a/nic1", [LINE] * 3, [SLOW, SLOW, LINE]),
        ("slow-switch:leaf", [LINE] * 3, [SLOW] * 3),
    ],
)
async def test_a_loopback_leaves_out_the_fabric_and_own_ports_cross_it(rig, fault, alone, crossing):
    own = rig(fault)
    result = await ports.loopback(own.tester, own.targets["a"], LANES)
    assert result.values == dict(zip(LANES, alone, strict=True)) and result.key is None
    result = await ports.own_ports(own.tester, own.targets["a"], [("rail1", "rail0")])
    assert result.values == {"rail0": crossing[0], "rail1": crossing[1]} and result.key is None
    result = await ports.own_ports(own.tester, own.targets["a"], [("rail0", "rail1"), ("rail0", "rail2")])
    assert result.values == {"rail0": crossing[2], "rail1": crossing[1], "rail2": crossing[2]}


@pytest.mark.parametrize(("asked", "used"), [({}, (96, 0x8002)), ({"traffic_class": 8, "pkey": 3}, (8, 3))])
async def test_a_nodes_traffic_class_and_pkey_are_only_defaults(rig, asked, used):
    own = rig(**asked)
    own.a.config = AgentConfig(traffic_class=96, pkey=0x8002)
    await ports.loopback(own.tester, own.targets["a"], LANES)
    assert {(spec["traffic_class"], spec["pkey"]) for spec in own.a.specs} == {used}


async def test_a_loopback_is_capped_at_the_link_rate(rig):
    own = rig()
    own.targets["a"].ports["rail1"] = RailPort(1, "nic1", 200.0)
    own.targets["a"].ports["rail2"] = RailPort(2, "nic2", 0.0)
    result = await ports.loopback(own.tester, own.targets["a"], LANES)
    assert result.values == {"rail0": LINE, "rail1": 200.0, "rail2": LINE}


async def test_own_ports_that_cannot_reach_each_other_get_zero_soon(rig):
    own = rig()
    own.a.failures[0] = NO_ANSWER
    result = await ports.own_ports(own.tester, own.targets["a"], [("rail0", "rail1")])
    assert result.values == {"rail0": 0, "rail1": 0} and not result.defects and not result.worker_errors
    assert 8 * 4.096e-6 * 2 ** own.a.rounds[0][0].rdma.timeout < 1
    for rail, layer in enumerate(("InfiniBand", "Ethernet")):
        own.targets["b"].inventory.devices.add(rail=rail, info={"link_layer": layer})
    result = await ports.own_ports(own.tester, own.targets["b"], [("rail0", "rail1")])
    assert result.values == {"rail0": 0, "rail1": 0} and not own.b.rounds


async def test_a_port_that_is_down_gets_zero_and_the_others_run_again(rig):
    result = await rig("port-down:b/nic0").pair()
    assert result.values == {"rail0": 0, "rail1": LINE, "rail2": LINE}
    assert [error.text for error in result.errors] == ["b/nic0: nic0 is down"] and not result.worker_errors


@pytest.mark.parametrize("failure", [DIED, TaskFailed("an older agent's error")], ids=["died", "unknown"])
async def test_what_the_peer_of_a_failed_worker_sees_is_no_evidence(rig, failure):
    own = rig()
    own.a.failures[0] = NO_ANSWER
    own.b.failures[0] = failure
    result = await own.pair()
    assert result.values == {"rail1": LINE, "rail2": LINE}
    assert result.worker_errors == {"b": f"nic0: {failure}"}
    assert [error.text for error in result.errors] == [f"b/nic0: {failure}"]
    assert [len(tasks) for tasks in own.a.rounds] == [3, 2]


async def test_a_timeout_gives_no_value(rig):
    own = rig(test_timeout_s=0.5)
    own.b.hangs = True
    result = await own.pair()
    assert not result.values and list(result.worker_errors) == ["b"]
    own.b.round.finish(False, False)


async def test_a_slow_cpu_goes_to_perftest_and_the_run_remembers_it(rig):
    own = rig("slow-cable:b/nic1")
    own.a.slow_cpu = True
    for names in ("ab", "ac"):
        result = await own.pair(names, queue_pairs=8)
        assert result.values.keys() == set(LANES) and not result.at_least
    assert own.a.engines == ["verbs", "perftest", "perftest"]
    assert own.outcome.tests[0].values == {"rail0": LINE, "rail1": SLOW, "rail2": LINE}
    await own.pair("bc")
    assert own.b.engines == ["verbs", "perftest", "verbs"]


@pytest.mark.parametrize(
    ("trouble", "engines"),
    [
        ({"has_perftest": False}, ["verbs", "perftest", "verbs"]),
        ({"perftest_failure": DIED}, ["verbs", *["perftest"] * 2, "verbs"]),
        ({"perftest_failure": NO_ANSWER}, ["verbs", *["perftest"] * 2, "verbs"]),
    ],
    ids=["missing", "dying", "failing"],
)
async def test_without_perftest_a_slow_cpu_gives_a_lower_bound(rig, trouble, engines):
    own = rig()
    own.a.slow_cpu = True
    vars(own.a).update(trouble)
    for _ in range(2):
        result = await own.pair()
        assert result.at_least == dict.fromkeys(LANES, LINE)
        assert not (result.values or result.errors or result.worker_errors or result.defects)
    assert own.a.engines == engines and not own.outcome.gaps


async def test_a_node_that_cannot_run_verbs_has_a_gap(rig):
    async def refuse(program):
        raise NodeRefused("b", "no pyverbs")

    own = rig()
    own.b.launch = refuse
    with pytest.raises(tester.NotTested):
        await own.pair()
    assert own.outcome.gaps == {"b": ["rail: no pyverbs"]}


async def test_error_counters_are_a_defect_only_under_load(rig):
    own = rig()

    def noisy_view(view=own.b.view):
        own.fabric.counters["b", 1]["symbol_error_total"] += 1000
        return view()

    own.b.view = noisy_view
    assert not (await own.pair()).erring
    result = await own.pair(read_counters=True)
    assert result.erring == {("b", "rail1")} and not result.defects
    result = await ports.load(own.tester, [own.targets["a"], own.targets["b"]], ["rail1"], 0.2)
    assert [found.place for found in result.defects] == ["b/nic1"] and result.values == {"rail1": LINE}
