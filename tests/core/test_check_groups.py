"""Whole groups are compared only with their like, and a worker that dies is never the group's failure."""

from collections import Counter
from pathlib import Path

import pytest

from railwatch.checks.groups import groups_of, shortfall
from railwatch.checks.plan import Check, GroupLevel, Method
from railwatch.checks.search.layout import Layout
from railwatch.leader.checks import groups
from railwatch.topology.formats import detect
from railwatch.v1 import probe_pb2 as pb
from tests.support.check_rig import Rig, target, tree

NAMES = [f"n{number}" for number in range(1, 13)]
# Three blocks of four nodes. The last is spread over two racks.
RACKS = {"l1": "n[1-4]", "l2": "n[5-8]", "l3": "n[9-10]", "l4": "n[11-12]"}
BLOCKS = {"b1": "l1", "b2": "l2", "b3": "l[3-4]", "top": "b[1-3]"}
TREE = "".join(f"SwitchName={name} Nodes={nodes}\n" for name, nodes in RACKS.items())
TREE += "".join(f"SwitchName={name} Switches={below}\n" for name, below in BLOCKS.items())


class Trainer(Rig):
    """A step takes 1 s, or 2 s in a group that has the `slow` node. The worker on n1 dies `crashes` times."""

    def __init__(self, slow="", crashes=0, targets=None):
        check = Check("t", Method.GROUPS, level=GroupLevel.BLOCK, models=("m",), retries=False)
        super().__init__(
            targets or map(target, NAMES), check=check, topology=detect.load(Path("t"), lambda _: TREE)
        )
        self.slow_node = slow
        self.deaths = crashes

    async def perform(self, round_, result, timeout_s):
        if "n1" in round_ and self.deaths:
            self.deaths -= 1
            died = pb.Measurement(node="n1", error="killed", error_source=pb.ERROR_SOURCE_WORKER)
            return [pb.Measurement(node="n2", error="connection reset"), died], None
        return [pb.Measurement(training={"step_s": 2 if self.slow_node in round_ else 1})], None

    async def slow_groups(self):
        await groups.run(self)
        return [verdict.id for verdict in self.outcome.verdicts]


@pytest.mark.parametrize(("slow", "named"), [("n5", ["b2"]), ("n9", [])])
async def test_a_group_over_more_racks_has_no_peer(slow, named):
    bench = Trainer(slow)
    assert await bench.slow_groups() == named
    assert bench.outcome.notes[0].startswith("b3: there is no peer")


async def test_a_group_over_more_nvlink_domains_has_no_peer():
    targets = [target(name) for name in NAMES[:8]]
    for each, domain in zip(targets, "aaaabbcc", strict=True):
        each.inventory.devices.add(nvlink_domain=domain)
    assert await Trainer("n5", targets=targets).slow_groups() == []


async def test_a_test_whose_worker_died_is_done_again():
    bench = Trainer(crashes=2)
    assert await bench.slow_groups() == []
    assert (bench.outcome.rounds, bench.outcome.status("n1")) == ([3, 1, 1], "passed")


async def test_a_worker_that_always_dies_leaves_its_group_untested():
    bench = Trainer(crashes=99)
    assert await bench.slow_groups() == []
    assert [bench.outcome.status(name) for name in ("n1", "n2", "n5")] == ["skipped", "skipped", "passed"]
    assert bench.outcome.reasons("n2") == ["training m: the worker on n1 failed: killed"]


def test_whole_groups_keep_to_their_counts():
    layout = Layout(tree(2), [f"n{n}" for n in range(10)])
    found, skipped = groups_of(
        Check("", Method.GROUPS, level=GroupLevel.RACK, fewest_nodes=3, most_nodes=6), layout, 0
    )
    assert {name: len(nodes) for name, nodes in found.items()} == {"leaf0": 6}
    assert Counter(skipped.values()) == {
        "other nodes were chosen to represent the rack": 2,
        "the rack has too few nodes for this check": 2,
    }
    assert len(groups_of(Check("", Method.GROUPS, models=("m",)), layout, 0)[0]["the cluster"]) == 8


def test_a_group_falls_short_by_its_largest_size_or_by_half_of_them():
    expected = {1: 10, 2: 20, 4: 40, 8: 80}

    def short(peers=(), baseline=(), **low):
        own = expected | {int(size[1:]): value for size, value in low.items()}
        return shortfall(own, [own, *peers], dict(baseline), 0.1, "GB/s")

    assert short(baseline=expected, s8=60) == "reached 60 GB/s at 8 bytes; the baseline is 80"
    assert short([expected] * 2, s1=5, s2=5).endswith("; its peers reach 20")
    assert short([expected] * 2, expected, s1=5) == short(s8=1) == ""
