import random
import re
from collections import Counter

import pytest

from bench import culprits
from bench.fleets import Fleet
from railwatch.checks import groups, trials
from railwatch.checks.plan import Check, GroupLevel, Method
from railwatch.checks.search import verdicts
from railwatch.checks.search.layout import Layout
from railwatch.checks.search.metric import Metric
from railwatch.checks.search.planner import Reach, Search
from railwatch.topology.graph import Group, Switch, Topology
from railwatch.v1 import probe_pb2

GPU, RAIL, PAIR = (
    Metric("gpu", "T", 1, "gpu"),
    Metric("rail", "G", 2, "nic"),
    Metric("pair", "G", 2, by_distance=True),
)


def tree(leaves, size=8, spines=1):
    own = [Switch(f"leaf{k}", tuple(f"n{k * size + n}" for n in range(size))) for k in range(leaves)]
    upper = [Switch(f"spine{k}", (), tuple(leaf.name for leaf in own[k::spines])) for k in range(spines)]
    return Topology((*own, *upper, *[Switch("core", (), tuple(s.name for s in upper))] * (spines > 1)))


class Rig:
    """`slow` has each part's speed, or a function of the round that gives it."""

    def __init__(self, topology, slow=None, metrics=(GPU, RAIL), nodes=None, seed=1, **options):
        self.layout, self._slow, self._noise = (
            Layout(topology, nodes or topology.nodes),
            slow or {},
            random.Random(seed),
        )
        self.search, self.rounds = Search(self.layout, metrics, seed, **options), []
        while tests := self.search.next_round():
            self.rounds.append(tests)
            assert max(Counter(node for test in tests for node in test.nodes).values()) == 1
            for test in tests:
                for metric in test.metrics:
                    self.search.record(metric, test.nodes, self._measure(metric, test.nodes))
        self.verdicts = verdicts.conclude(self.search, retried=options.get("retries", True))
        self.found = {(verdict.kind, verdict.id) for verdict in self.verdicts}

    def _measure(self, metric, nodes):
        shared = [f"{part.name}{'^' * (part.kind == 'link')}" for part in self.layout.parts(nodes)]
        values = {}
        for lane in [
            f"{kind}{n}"
            for kind in {"gpu": ["gpu"], "rail": ["nic"]}.get(metric, ["gpu", "nic"])
            for n in range(4)
        ]:
            speeds = (self._slow.get(name, 1) for part in shared for name in (part, f"{part}/{lane}"))
            values[lane] = 100 * min(
                speed(len(self.rounds)) if callable(speed) else speed for speed in speeds
            )
        values = {"": min(values.values())} if metric == "pair" else values
        return {lane: value * self._noise.gauss(1, 0.015) for lane, value in values.items()}

    @property
    def pairs(self):
        return [test.nodes for tests in self.rounds for test in tests if len(test.nodes) == 2]


@pytest.mark.parametrize(
    ("slow", "found"),
    [
        ({}, set()),
        (
            {"n3/gpu1": 0.85, "n3/nic2": 0.5, "n9": 0.8},
            {("gpu", "n3/gpu1"), ("nic", "n3/nic2"), ("node", "n9")},
        ),
        ({"n3/nic2": 0}, {("nic", "n3/nic2")}),
        ({"leaf2": 0.8, "n17/gpu0": 0.8}, {("switch", "leaf2"), ("gpu", "n17/gpu0")}),
        ({"leaf2/nic1": 0.8}, {("switch", "leaf2/nic1")}),
        ({"leaf2^": 0.8}, {("link", "leaf2-spine0")}),
        ({"spine0": 0.8}, {("switch", "spine0")}),
        ({"n1": 0.6, "n2": 0.6, "n5": 0.6}, {("node", "n1"), ("node", "n2"), ("node", "n5")}),
        ({"n3/gpu1": 0.95}, set()),
        ({"n3/gpu1": lambda round_: 0.5 if round_ == 1 else 1}, set()),
        ({"n3/gpu1": lambda round_: 0.5 if round_ % 2 else 1}, {("flaky", "n3/gpu1")}),
        ({"n3": lambda round_: 0.5 if round_ % 2 else 1}, {("flaky", "n3")}),
    ],
)
def test_the_verdict_is_the_smallest_explanation(slow, found):
    rig = Rig(tree(4), slow)
    assert rig.found == found and len(rig.rounds) <= 8


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("slow", "found"),
    [
        ({"tiny": 0.7}, {("switch", "tiny")}),
        ({"tiny^": 0.7}, {("link", "tiny-spine")}),
        ({"a": 0.7}, {("node", "a")}),
    ],
)
def test_a_rack_of_two_sends_out_both_of_its_nodes(slow, found, seed):
    leaves = (*tree(3).switches[:3], Switch("tiny", ("a", "b")))
    topology = Topology((*leaves, Switch("spine", (), tuple(leaf.name for leaf in leaves))))
    assert Rig(topology, slow, metrics=[RAIL], seed=seed).found == found


@pytest.mark.parametrize("seed", range(8))
def test_a_culprit_does_not_hide_its_partners_lesser_fault(seed):
    first = next(pair for pair in Rig(tree(2), metrics=[RAIL], seed=seed).pairs if "n3" in pair)
    (partner,) = set(first) - {"n3"}
    rig = Rig(tree(2), {"n3": 0.4, f"{partner}/nic1": 0.7}, [RAIL], seed=seed)
    assert rig.found == {("node", "n3"), ("nic", f"{partner}/nic1")}


def test_a_suspect_switch_does_not_swallow_a_culprit_beneath_it():
    found = Rig(tree(3), {"leaf2": 0.8, "spine0": 0.8, "n3/nic1": 0.4}, [RAIL]).found
    assert {("switch", "leaf2"), ("nic", "n3/nic1")} < found
    assert Counter(kind for kind, _ in found)["inconclusive"] == 1


@pytest.mark.parametrize("seed", range(4))
def test_slow_links_do_not_pass_for_their_switch(seed):
    assert Rig(tree(3, size=4), {"leaf0^": 0.8}, [RAIL], seed=seed).found == {("link", "leaf0-spine0")}
    both = Rig(tree(4), {"leaf0^": 0.8, "leaf3^": 0.8}, [RAIL], seed=seed).found
    assert both == {("link", "leaf0-spine0"), ("link", "leaf3-spine0")}


def test_a_culprit_comes_with_its_results():
    (verdict,) = Rig(tree(2), {"n3/nic2": 0.5}).verdicts
    assert (verdict.nodes, verdict.device) == (("n3",), "nic2")
    assert re.fullmatch(r"The port reached (49|50)\S* G; its peers reach (99\S*|10[01])", verdict.summary)
    how_often, *tests = verdict.evidence
    assert how_often == "slow in 3 of 3 tests"
    assert len({line.partition(":")[0].partition(", ")[2] for line in tests}) == 3, "three partners"


def test_two_nodes_cannot_be_told_apart():
    with_minimum = Metric("rail", "G", 2, "nic", minimum=70)
    assert Rig(Topology(), {"a/nic1": 0.3}, [with_minimum], nodes="ab").found == {
        ("inconclusive", "a/nic1 or b/nic1")
    }


def test_minimums_and_baselines_find_what_peers_cannot():
    assert not Rig(tree(1), {"leaf0": 0.6}).found
    for metric in (
        Metric("rail", "G", 2, "nic", minimum=70),
        Metric("rail", "G", 2, "nic", baselines={False: 100}),
    ):
        assert Rig(tree(1), {"leaf0": 0.6}, [metric]).found == {("switch", "leaf0")}
        assert not Rig(tree(1), {"leaf0": 0.95}, [metric]).found


def test_a_minimum_that_everyone_misses_drains_no_one():
    assert Rig(tree(2), metrics=[Metric("gpu", "T", 1, "gpu", minimum=200)]).found == {
        ("inconclusive", "n[0-15]")
    }


def test_nor_does_it_of_two_nodes():
    with_minimum = [Metric("gpu", "T", 1, "gpu", minimum=200)]
    assert Rig(Topology(), metrics=with_minimum, nodes="ab").found == {("inconclusive", "a,b")}


@pytest.mark.parametrize("seed", range(6))
def test_nodes_that_were_slow_before_are_no_reference(seed):
    slow = dict.fromkeys("abc", 0.8)
    rig = Rig(Topology(), slow, [RAIL], nodes="abcdef", seed=seed, failed_before=set(slow))
    assert rig.found == {("node", name) for name in slow}


@pytest.mark.parametrize("seed", range(6))
def test_a_repaired_node_shows_that_the_only_other_pairs_are_slow(seed):
    rig = Rig(Topology(), {"b": 0.3}, [PAIR], nodes="abcd", seed=seed, failed_before={"c"})
    assert rig.found == {("node", "b")}


def test_a_library_that_fails_calls_no_device_slow():
    matmul, memory = (trials.TestResult(1, name, ("a",)) for name in ("matmul", "memory"))
    failed = probe_pb2.Measurement(probe="PROBE_DEVICE", node="a", device="gpu0", error="CUBLAS_STATUS")
    trials.read_devices(matmul, memory, [failed])
    assert (matmul.values, memory.values, [each.defect for each in matmul.defects]) == (
        {},
        {},
        [verdicts.Defect.SETUP],
    )


def test_a_slow_collective_is_traced_to_its_device():
    finer = [
        Metric(each.name, each.unit, each.arity, each.device_kind, on_demand=True) for each in (GPU, RAIL)
    ]
    rig = Rig(tree(2), {"n3/nic2": 0.5, "n9/gpu1": 0.5}, [PAIR, *finer])
    assert rig.found == {("nic", "n3/nic2"), ("gpu", "n9/gpu1")}
    assert {test.nodes for tests in rig.rounds for test in tests if "gpu" in test.metrics} <= {
        ("n3",),
        ("n9",),
    }


def test_without_retries_a_slow_pair_is_inconclusive():
    (verdict,) = Rig(tree(1), {"n3": 0.5}, [PAIR], retries=False).verdicts
    assert verdict.kind == "inconclusive" and "n3" in verdict.nodes and len(verdict.nodes) == 2


def test_each_reach_has_its_pairs():
    topology = tree(4, size=5, spines=2)

    def crossings(reach):
        rig = Rig(topology, metrics=[PAIR], reach=reach)
        return {len(rig.layout.uplinks(*pair)) for pair in rig.pairs}, {
            node for pair in rig.pairs for node in pair
        }

    assert crossings(Reach.WITHIN_RACKS) == ({0}, set(topology.nodes))
    assert crossings(Reach.ALL) == ({0, 2, 4}, set(topology.nodes))
    assert crossings(Reach.BETWEEN_BLOCKS)[0] == {4}
    assert 2 in crossings(Reach.BETWEEN_RACKS)[0]


def test_no_link_carries_enough_to_show_its_oversubscription():
    rig = Rig(tree(4, size=16), {"leaf1": 0.5, "leaf2^": 0.5})
    for tests in rig.rounds:
        load = Counter(
            switch for test in tests if len(test.nodes) > 1 for switch in rig.layout.uplinks(*test.nodes)
        )
        assert max(load.values(), default=0) <= 4


def test_the_seed_decides_the_rounds():
    assert Rig(tree(2)).rounds == Rig(tree(2)).rounds != Rig(tree(2), seed=2).rounds


def test_blocks_stand_in_for_switches():
    blocks = tuple(Group(f"b{k}", tuple(f"n{8 * k + n}" for n in range(8))) for k in range(3))
    assert Rig(Topology(blocks=blocks), {"b1": 0.5}).found == {("switch", "b1")}


def test_noisy_fleets_are_judged_rightly():
    for number in range(12):
        fleet = Fleet(f"test/{number}", faults=number % 4, size=64)
        named = culprits.search(fleet).named
        planted = {(fault.kind, fault.id): fault for fault in fleet.faults.values()}
        hidden = {
            key for key, fault in planted.items() if any(fleet.encloses(o, fault) for o in planted.values())
        }
        assert planted.keys() - hidden <= named <= planted.keys()


def test_whole_groups_keep_to_their_counts():
    layout = Layout(tree(2), [f"n{n}" for n in range(10)])
    found, skipped = groups.groups_of(
        Check("", Method.GROUPS, level=GroupLevel.RACK, fewest_nodes=3, most_nodes=6), layout, 0
    )
    assert {name: len(nodes) for name, nodes in found.items()} == {"leaf0": 6}
    assert Counter(skipped.values()) == {
        "other nodes were chosen to represent the rack": 2,
        "the rack has too few nodes for this check": 2,
    }
    assert len(groups.groups_of(Check("", Method.GROUPS, models=("m",)), layout, 0)[0]["the cluster"]) == 8


def test_a_group_falls_short_by_its_largest_size_or_by_half_of_them():
    expected = {1: 10, 2: 20, 4: 40, 8: 80}

    def short(peers=(), baseline=(), **low):
        own = expected | {int(size[1:]): value for size, value in low.items()}
        return groups.shortfall(own, [own, *peers], dict(baseline), 0.1, "GB/s")

    assert short(baseline=expected, s8=60) == "reached 60 GB/s at 8 bytes; the baseline is 80"
    assert short([expected] * 2, s1=5, s2=5).endswith("; its peers reach 20")
    assert short([expected] * 2, expected, s1=5) == short(s8=1) == ""
