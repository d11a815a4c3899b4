"""Runs the real search against measurements that are made up in memory."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest

from railwatch.checks import kinds, plan
from railwatch.checks.cabling import Cabling
from railwatch.checks.outcome import Outcome, rule_of
from railwatch.checks.search.layout import Layout
from railwatch.checks.targets import RailPort, Target
from railwatch.faults.model import Severity
from railwatch.leader.checks import ports, search, tester
from railwatch.topology.graph import Switch, Topology
from railwatch.v1 import node_pb2
from tests.support.check_reports import report_of

QUICK = plan.quick().checks[0]
HEALTHY = 390.0


def tree(leaves, size=8, spines=1):
    own = [Switch(f"leaf{k}", tuple(f"n{k * size + n}" for n in range(size))) for k in range(leaves)]
    upper = [Switch(f"spine{k}", (), tuple(leaf.name for leaf in own[k::spines])) for k in range(spines)]
    if spines > 1:
        upper.append(Switch("core", (), tuple(spine.name for spine in upper)))
    return Topology((*own, *upper))


def target(name, rails=(0,), gpus=0, hardware="H100", slow_before=(), rate=400.0):
    rail_ports = {f"rail{rail}": RailPort(rail, f"mlx5_{rail}", rate) for rail in rails}
    devices = [{"id": f"gpu{n}", "kind": "DEVICE_KIND_GPU"} for n in range(gpus)]
    return Target(
        name,
        node_pb2.Inventory(devices=devices),
        [each["id"] for each in devices],
        rail_ports,
        [],
        f"{hardware} {gpus} {rails} {rate}",
        failed_before=bool(slow_before),
        slow_before=frozenset(slow_before),
    )


@pytest.fixture(autouse=True)
def ports_of_the_rig(monkeypatch):
    for name in ("pair", "loopback", "own_ports"):
        monkeypatch.setattr(ports, name, getattr(Rig, name))


class Rig(tester.Tester):
    """`slow` has each part's speed, or a function that gives it from the round.

    The parts are n3/gpu1, n3/nvlink1, n3/adapter2, n3/in2 and n3/out2 (a cable's directions), n3/collective,
    leaf1, leaf1/2 (one rail), leaf1^ and leaf1^/2 (its link upwards). A * stands for any node or number.
    """

    def __init__(self, targets, slow=None, check=QUICK, topology=None, **options):
        by_name = {each.name: each for each in targets}
        busy = options.pop("busy", ())
        participants = SimpleNamespace(leased=by_name.keys() - set(busy))
        failed_before = frozenset(name for name, each in by_name.items() if each.failed_before)
        topology = topology or Topology()
        seed = options.pop("seed", 1)
        super().__init__(
            participants,
            Outcome(check, failed_before),
            by_name,
            Cabling(topology, by_name),
            options.pop("baseline", {}),
            seed,
        )
        self.slow = slow or {}
        self.rng = random.Random(seed)
        # How the nodes are really cabled, and whether the topology has that from the fabric itself.
        self.truth = Layout(options.pop("truth", topology), by_name)
        if options.pop("is_cabled", False):
            self.cabling.leaf_of = lambda node, _: self.truth.above[node][0]
        self.erring = options.pop("erring", ())
        self.no_verbs = options.pop("no_verbs", ())
        self.silent = options.pop("silent", ())
        # By node, how many of its RDMA tests its worker dies in.
        self.crashes = Counter(options.pop("crashes", {}))
        self.cpu_limit = options.pop("cpu_limit", None)
        self.outliers = options.pop("outliers", 0)
        assert not options
        self.queue_pairs = {}
        for node in busy:
            self.outcome.skip_busy(node, f"busy: the job of {node}")

    def speed(self, owner, kind="", number=""):
        names = (
            [f"{each}/{kind}{which}" for each in (owner, "*") for which in (number, "*")] if kind else [owner]
        )
        speeds = (self.slow[name] for name in names if name in self.slow)
        return min((each(len(self.outcome.rounds)) if callable(each) else each for each in speeds), default=1)

    def give(self, test, group, speeds, **more):
        result = self.new_result(test, group)
        for lane, speed in speeds.items():
            if lane not in self.silent:
                outlier = 0.5 if self.rng.random() < self.outliers else 1
                result.values[lane] = HEALTHY * speed * outlier * self.rng.gauss(1, 0.01)
        if test in (kinds.RAIL, kinds.LOOPBACK):
            self._as_the_workers_allow(result)
        vars(result).update(more)
        return self.keep(result)

    def _as_the_workers_allow(self, result):
        for node in result.nodes:
            if node in self.no_verbs:
                self.outcome.add_gap(node, "rail: no pyverbs")
                raise tester.NotTested(node)
            if self.crashes[node] > 0:
                self.crashes[node] -= 1
                result.worker_errors[node] = "the worker exited with status -11"
                result.values.clear()
        for lane, value in list(result.values.items()):
            if self.cpu_limit and value > self.cpu_limit:
                del result.values[lane]
                result.at_least[lane] = self.cpu_limit

    async def devices(self, own):
        speeds = {label: self.speed(own.name, "gpu", label[3:]) for label in own.accelerators}
        return [
            *self.give(kinds.MATMUL, [own], speeds),
            *self.give(kinds.MEMORY, [own], dict.fromkeys(speeds, 1)),
        ]

    async def gpu_pairs(self, own, labels):
        shared = self.speed(own.name, "collective")
        return self.give(
            kinds.GPU_PAIRS,
            [own],
            {each: shared * self.speed(own.name, "nvlink", each[3:]) for each in labels},
        )

    def _port(self, own, lane):
        return own.ports[lane].gbit_per_s / 400 * self.speed(own.name, "adapter", lane[4:])

    async def loopback(self, own, lanes):
        speeds = {lane: self._port(own, lane) * self.speed(own.name, "loopback", lane[4:]) for lane in lanes}
        return self.give(kinds.LOOPBACK, [own], speeds)[0]

    def _sent(self, a, b, lane, other_lane=None):
        other_lane = other_lane or lane
        uplinks = self.truth.uplinks(a.name, b.name)
        top = next(switch for switch in self.truth.above[a.name] if switch not in uplinks)
        fabric = [top, *uplinks, *(f"{each}^" for each in uplinks)]
        return min(
            self._port(a, lane),
            self._port(b, other_lane),
            self.speed(a.name, "out", lane[4:]),
            self.speed(b.name, "in", other_lane[4:]),
            *(self.speed(name) for each in fabric for name in (each, f"{each}/{lane[4:]}")),
        )

    def _erring(self, group, lanes):
        return {(each.name, lane) for each in group for lane in lanes if f"{each.name}/{lane}" in self.erring}

    async def pair(self, pair, lanes, queue_pairs=1, read_counters=False):
        both = {lane: (self._sent(*pair, lane), self._sent(*pair[::-1], lane)) for lane in lanes}
        (result,) = self.give(
            kinds.RAIL,
            pair,
            {lane: min(own) for lane, own in both.items()},
            sent={lane: tuple(HEALTHY * each for each in own) for lane, own in both.items()},
            erring=self._erring(pair, lanes) if read_counters else set(),
        )
        self.queue_pairs[result.round, result.nodes] = queue_pairs
        return result

    async def own_ports(self, own, pairs):
        speeds = {}
        for ends in pairs:
            speed = self.speed("between rails") * min(
                self._sent(own, own, *ends), self._sent(own, own, *ends[::-1])
            )
            speeds |= {lane: max(speed, speeds.get(lane, 0)) for lane in ends}
        return self.give(kinds.OWN_RAILS, [own], speeds, erring=self._erring([own], speeds))[0]

    async def collective(self, test, group, kind):
        speeds = [self.speed(each.name, "collective") for each in group]
        speeds += [
            self.speed(each.name, "nvlink", label[3:]) for each in group for label in each.accelerators
        ]
        if len(group) == 2:
            for ends in (group, group[::-1]):
                speeds += [self._sent(*ends, lane) for lane in group[0].ports]
        return self.give(test, group, {"": min(speeds)})

    async def run(self):
        await search.run(self, self.leased())
        self.outcome.require_a_test()
        return self

    async def report(self):
        await self.run()
        return report_of(self.outcome, list(self.targets), self.targets)

    async def results(self):
        return {each.node: (each.status, each.reason) for each in (await self.report()).targets}

    @property
    def found(self):
        """By id, each verdict's code without its prefix, or its kind if it raises no fault."""
        rules = ((each, rule_of(each)) for each in self.outcome.verdicts)
        return {each.id: rule.code.removeprefix("check-") if rule else each.kind for each, rule in rules}

    @property
    def drained(self):
        rules = ((each, rule_of(each)) for each in self.outcome.verdicts)
        return {each.id for each, rule in rules if rule and rule.severity is Severity.CRITICAL}

    @property
    def not_passed(self):
        statuses = {node: self.outcome.status(node) for node in self.participants.leased}
        return {node: status for node, status in statuses.items() if status != "passed"}

    def pairs(self, round_=None):
        tests = (each for each in self.outcome.tests if round_ in (None, each.round))
        return {each.nodes for each in tests if len(each.nodes) == 2}


async def checked(slow=None, topology=None, nodes=None, slow_before=None, **options):
    """Nodes with four GPUs and four rails. By default, four racks of eight."""
    if topology is None and nodes is None:
        topology = tree(4)
    before = slow_before or {}
    targets = [
        target(name, range(4), 4, slow_before=before.get(name, ())) for name in nodes or topology.nodes
    ]
    return await Rig(targets, slow, topology=topology, **options).run()
