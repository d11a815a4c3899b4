"""What a burn-in and `check link` blame for errors under load. The agents are stand-ins."""

import contextlib
from collections import defaultdict
from types import SimpleNamespace

import pytest

from railwatch.checks import error_rates, plan, rail_trials, trials
from railwatch.checks.cabling import Cabling
from railwatch.checks.outcome import Outcome, rule_of
from railwatch.checks.targets import target_of
from railwatch.errors import RailwatchError
from railwatch.leader.checks import burn_in, link, tester
from railwatch.topology.graph import Topology
from railwatch.traffic.tally import Tally
from railwatch.v1 import control_pb2, node_pb2, traffic_pb2
from railwatch.v1 import probe_pb2 as pb

BURN_IN = plan.burn_in(600).checks[0]
LINK = plan.link("a", "nic0", 60).checks[0]
DIED = {"error": "the worker died", "error_source": pb.ERROR_SOURCE_WORKER}
LOST = {"error": "retries exceeded", "error_source": pb.ERROR_SOURCE_TRANSPORT}


def target(name):
    devices = [
        {"id": "gpu0", "kind": "DEVICE_KIND_GPU"},
        {"id": "nic0", "kind": "DEVICE_KIND_RDMA", "rail": 0},
    ]
    status = node_pb2.Status(devices=[{"id": "nic0", "note": "active", "rate_gbit_per_s": 400}])
    return target_of(name, node_pb2.Inventory(devices=devices), status)


def loaded(round_, counters):
    """Every port moves 390 Gb/s. `counters` gives their rises, from the node and its partner."""
    tally = Tally(round_)
    for task in (each for each in tally.tasks.values() if each.leads):
        seconds = task.spec.duration_s
        count = {"messages": int(390e9 / 8 * seconds / task.spec.work[0].message_bytes)}
        rises = counters(task.node, task.pairs[0].peer)
        progress = {"port": "nic0", "done": True, "measured_s": seconds, "counts": [count], "counters": rises}
        task.add(traffic_pb2.Progress(**progress))
    return tally


class Bench(tester.Tester):
    def __init__(self, names, check=BURN_IN, counters=lambda *_: {}, fails=None, before=(), after=()):
        participants = SimpleNamespace(leased=set(names), call=self.describe)
        targets = {n: target(n) for n in names}
        super().__init__(participants, Outcome(check), targets, Cabling(Topology(), targets), {}, 1)
        self.counters = counters
        self.fails = fails or {}
        # Those of the node "a", each time that it is asked.
        self.faults = defaultdict(lambda: [(), ()], a=[before, after])

    async def describe(self, node, _):
        if (faults := self.faults[node].pop(0)) is None:
            raise RailwatchError("no answer")
        return control_pb2.DescribeResponse(faults=faults)

    async def perform(self, round_, result, timeout_s, **_):
        measurements = []
        for node, tasks in round_.items():
            for task in tasks:
                device = task.device.device or "nic0"
                fields = self.fails.get(f"{node}/{device}", {})
                # A failure cuts the other tasks short.
                if fields or not self.fails:
                    own = {"node": node, "device": device, "task_id": task.id, "probe": task.probe}
                    measurements.append(pb.Measurement(**own, **fields))
        return measurements, loaded(round_, self.counters)

    async def run(self):
        await (link if self.check is LINK else burn_in).run(self)
        self.outcome.add_defect_verdicts(self.targets)
        return [self.outcome.status(node) for node in self.targets]

    def drained(self):
        return [each.id for each in self.outcome.verdicts if each.is_culprit and rule_of(each)]


def on(nodes, **rises):
    return lambda node, partner: rises if node in nodes else {}


@pytest.mark.parametrize(
    ("counter", "duration_s", "allowed"),
    [
        ("symbol_error", 0.25, 10),
        ("symbol_error", 600, 30),
        ("port_rcv_errors", 60, 610),
        ("link_error_recovery", 0.25, 1),
        ("local_link_integrity_errors", 600, 1),
    ],
)
def test_a_ports_limit_grows_with_the_load(counter, duration_s, allowed):
    round_ = rail_trials.rails_round(LINK, [target("a"), target("b")], ["rail0"], duration_s)

    def blamed(rise):
        return [
            each.place for each in error_rates.rising_errors(loaded(round_, on("a", **{counter: rise})), [])
        ]

    assert (blamed(allowed), blamed(allowed + 1)) == ([], ["a/nic0"])


@pytest.mark.parametrize(
    ("counter", "allowed"), [("nvlink_crc_errors", 60_100), ("nvlink_recoveries", 1), ("ecc_uncorrected", 0)]
)
def test_an_accelerator_has_its_limits_with_no_rail_under_load(counter, allowed):
    tally = Tally(trials.device_round([target("a")], 600))

    def blamed(rise):
        return len(error_rates.rising_errors(tally, [pb.Measurement(counters={counter: rise})]))

    assert (blamed(allowed), blamed(allowed + 1)) == (0, 1)


@pytest.mark.parametrize(
    ("counters", "statuses", "drained"),
    [
        (on("a", symbol_error=1), ["passed"] * 4, []),
        (on("a", port_rcv_remote_physical_errors=10**6, port_xmit_discards=10**6), ["passed"] * 4, []),
        (on("a", symbol_error=999), ["failed", "passed", "passed", "passed"], ["a/nic0"]),
        (on("a", rx_errors=10**6), ["doubtful", "passed", "passed", "passed"], []),
        (on("a", link_downed=1), ["doubtful", "passed", "passed", "passed"], []),
        (on("abc", symbol_error=999), ["doubtful", "doubtful", "doubtful", "passed"], []),
    ],
)
async def test_a_burn_in_drains_only_for_a_ports_own_errors(counters, statuses, drained):
    bench = Bench("abcd", counters=counters)
    assert (await bench.run(), bench.drained()) == (statuses, drained)
    for node, status in zip("abcd", statuses, strict=True):
        assert ("nic0" in {each.part for each in bench.outcome.passes[node]}) == (status == "passed")


@pytest.mark.parametrize(
    ("fails", "counters", "statuses"),
    [
        ({"a/gpu0": DIED}, on(""), ["incomplete", "incomplete"]),
        ({"a/nic0": DIED, "b/nic0": LOST}, on(""), ["incomplete", "incomplete"]),
        ({"a/gpu0": {"error": "CUDA error"}}, on(""), ["failed", "incomplete"]),
        ({"a/nic0": LOST, "b/nic0": LOST}, on(""), ["doubtful", "doubtful"]),
        ({"a/nic0": LOST, "b/nic0": LOST}, on("a", symbol_error=999), ["failed", "incomplete"]),
    ],
)
async def test_a_load_that_was_cut_short_passes_no_node_and_fails_no_partner(fails, counters, statuses):
    assert await Bench("ab", counters=counters, fails=fails).run() == statuses


@pytest.mark.parametrize("seed", range(10))
async def test_a_short_burn_in_of_three_nodes_loads_the_rails_of_each(seed):
    bench = Bench("abc")
    bench.seed = seed
    assert await bench.run() == ["passed"] * 3


def fault(code, **fields):
    return [{"id": code, "code": code, "severity": "SEVERITY_WARNING", "last_seen_unix_s": 1e12, **fields}]


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ((), fault("xid-74", last_seen_unix_s=1), "failed"),
        (fault("pcie-width"), fault("pcie-width"), "passed"),
        (fault("xid-74", count=1), fault("xid-74", count=2), "failed"),
        (fault("device-stalled"), fault("device-stalled", severity="SEVERITY_CRITICAL"), "failed"),
        ((), fault("port-timeouts"), "passed"),
        ((), fault("kernel-log-lost"), "incomplete"),
        ((), None, "incomplete"),
    ],
)
async def test_only_a_fault_of_the_node_from_during_the_load_fails_it(before, after, status):
    assert await Bench("ab", before=before, after=after).run() == [status, "passed"]


def from_b(**rises):
    return lambda node, partner: rises if partner == "b" else {}


@pytest.mark.parametrize(
    ("counters", "leaf", "verdicts"),
    [
        (on("a", symbol_error=1), "", []),
        (on("a", symbol_error=99), "", ["nic"]),
        (from_b(rx_errors=9999), "", []),
        # With no topology, a link between two switches may have damaged them.
        (on("a", rx_errors=9999), "", ["inconclusive"]),
        (on("a", rx_errors=9999), "leaf1", ["nic"]),
        (on("abc", rx_errors=9999), "leaf1", ["inconclusive"]),
        (from_b(link_downed=1), "leaf1", ["inconclusive"]),
    ],
)
async def test_check_link_tells_its_cables_errors_from_a_partners(counters, leaf, verdicts):
    bench = Bench("abc", LINK, counters)
    bench.cabling.leaf_of = lambda node, lane: leaf
    await bench.run()
    assert [each.kind for each in bench.outcome.verdicts] == verdicts
    assert bool(bench.outcome.verified_ports) == (not verdicts)


async def test_check_link_never_drains_its_partner():
    bench = Bench("abc", LINK, on("ab", port_rcv_errors=9999))
    await bench.run()
    assert bench.drained() == ["a/nic0"]


async def test_only_a_load_clears_the_errors_that_check_link_found():
    faulty = Bench("abc", LINK, on("a", symbol_error=99))
    repaired = Bench("abc", LINK)
    await faulty.run()
    await repaired.run()
    (verdict,) = faulty.outcome.verdicts
    assert (rule_of(verdict).code, verdict.test) == ("check-errors", "load")
    assert (verdict.test, verdict.device) in repaired.outcome.passes["a"]


@pytest.mark.parametrize(("gbit_per_s", "passes"), [(300, True), (200, False)])
async def test_check_link_takes_a_cpu_limited_result_only_if_it_is_good(monkeypatch, gbit_per_s, passes):
    async def load(bench, pair, lanes, duration_s):
        return trials.TestResult(1, "rail", ("a", pair[1].name), at_least={"rail0": gbit_per_s})

    monkeypatch.setattr(link.ports, "load", load)
    bench = Bench("abc", LINK)
    with contextlib.nullcontext() if passes else pytest.raises(RailwatchError, match="could not be tested"):
        await bench.run()
    assert (bool(bench.outcome.verified_ports), bench.outcome.verdicts) == (passes, [])


@pytest.mark.parametrize(
    ("cable", "adapter", "siblings", "repair"),
    [
        (310, 380, 380, None),
        (290, 380, 300, None),
        (290, 380, 380, "replace the cable"),
        (150, 380, 380, "replace the cable"),
        (150, 150, 380, "replace the adapter"),
    ],
)
async def test_check_link_names_the_part_to_repair(monkeypatch, cable, adapter, siblings, repair):
    """The parameters are the Gb/s of the port of "a" with a partner, by loopback, and of its other ports."""

    def result(group, lanes, gbit_per_s):
        nodes = tuple(each.name for each in group)
        return trials.TestResult(1, "rail", nodes, dict.fromkeys(lanes, gbit_per_s if "a" in nodes else 380))

    async def load(bench, pair, lanes, duration_s):
        return result(pair, lanes, cable)

    async def pair(bench, pair, lanes, queue_pairs):
        return result(pair, lanes, siblings)

    async def loopback(bench, target, lanes):
        return result([target], lanes, adapter)

    for stand_in in (load, pair, loopback):
        monkeypatch.setattr(link.ports, stand_in.__name__, stand_in)
    bench = Bench("abc", LINK)
    bench.cabling.leaf_of = lambda node, lane: "leaf1"
    for each in bench.targets.values():
        each.ports["rail1"] = each.ports["rail0"]._replace(label="nic1", rail=1)
    await bench.run()
    if repair:
        (verdict,) = bench.outcome.verdicts
        assert repair in rule_of(verdict).next_step
        assert not bench.outcome.verified_ports
    else:
        assert (bench.outcome.verdicts, bench.outcome.verified_ports) == ([], {"a": "nic0"})
        assert ("loopback", "nic0") in bench.outcome.passes["a"]


@pytest.mark.parametrize(("leaves", "kind"), [("111", "nic"), ("122", "inconclusive")])
async def test_check_link_blames_a_cable_only_with_partners_on_its_leaf(leaves, kind):
    bench = Bench("abc", LINK, on("a", rx_errors=9999))
    bench.cabling.leaf_of = lambda node, _: leaves["abc".index(node)]
    await bench.run()
    assert [each.kind for each in bench.outcome.verdicts] == [kind]
