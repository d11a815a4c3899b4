"""A node passes only with every measurement that its check owes it, and is told the true cause if not."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from railwatch.checks import kinds, plan
from railwatch.checks.outcome import Outcome
from railwatch.checks.plan import Method
from railwatch.checks.search.planner import Reach
from railwatch.checks.targets import RailPort, Target
from railwatch.leader.checks import burn_in, ports, search, tester
from railwatch.topology.formats import detect
from railwatch.topology.graph import Topology
from railwatch.v1 import node_pb2
from tests.support.check_reports import report_of

QUICK = plan.quick().checks[0]


def target(name, rails=(0,), gpus=0, hardware="H100"):
    rail_ports = {f"rail{rail}": RailPort(rail, f"mlx5_{rail}", 400.0) for rail in rails}
    return Target(
        name, node_pb2.Inventory(), [f"gpu{n}" for n in range(gpus)], rail_ports, [], hardware, False
    )


@pytest.fixture(autouse=True)
def measured_by_the_bench(monkeypatch):
    monkeypatch.setattr(ports, "pair", Bench.rails)


class Bench(tester.Tester):
    """Every measurement that can be taken is good."""

    def __init__(self, targets, check=QUICK, busy=(), no_verbs=(), silent=(), topology=None):
        by_name = {each.name: each for each in targets}
        participants = SimpleNamespace(leased=by_name.keys() - set(busy))
        super().__init__(participants, Outcome(check), by_name, topology or Topology(), {}, 1)
        self.no_verbs = no_verbs
        self.silent = silent
        for node in busy:
            self.outcome.skip_busy(node, f"busy: the job of {node}")

    def give(self, test, group, lanes):
        result = self.new_result(test, group)
        result.values = {lane: 390.0 for lane in lanes if lane not in self.silent}
        return self.keep(result)

    async def devices(self, own):
        return [
            *self.give(kinds.MATMUL, [own], own.accelerators),
            *self.give(kinds.MEMORY, [own], own.accelerators),
        ]

    async def rails(self, pair, lanes):
        for each in pair:
            if each.name in self.no_verbs:
                self.outcome.add_gap(each.name, "rail: no pyverbs")
                raise tester.NotTested(each.name)
        return self.give(kinds.RAIL, pair, lanes)[0]

    async def collective(self, test, group, kind):
        return self.give(test, group, [""])

    async def report(self):
        await search.run(self, self.leased())
        self.outcome.require_a_test()
        return report_of(self.outcome, list(self.targets), self.targets)

    async def results(self):
        return {each.node: (each.status, each.reason) for each in (await self.report()).targets}


@pytest.mark.parametrize("count", [2, 3, 4, 5])
async def test_without_pyverbs_no_node_passes(count):
    names = [f"n{number}" for number in range(count)]
    results = await Bench(map(target, names), no_verbs=names).results()
    assert {status for status, _ in results.values()} == {"incomplete"}
    assert any("rails were not tested: no partner could run" in reason for _, reason in results.values())


async def test_a_node_with_no_ports_is_owed_no_rail_test():
    results = await Bench([target("a"), target("b"), target("c", rails=())]).results()
    assert set(results.values()) == {("passed", None)}


async def test_a_rail_that_its_only_partner_lacks_is_untested():
    results = await Bench([target("a", (0, 1)), target("b")]).results()
    assert results["a"] == ("incomplete", "mlx5_1 was not tested: no test gave a result")


async def test_a_rail_that_one_partner_lacks_is_tested_with_another():
    results = await Bench([*(target(name, (0, 1)) for name in "abc"), target("d")]).results()
    assert set(results.values()) == {("passed", None)}


async def test_an_accelerator_that_gave_no_result_is_untested():
    results = await Bench([target(name, gpus=2) for name in "ab"], silent=["gpu1"]).results()
    assert results["a"] == ("incomplete", "gpu1 was not tested: no test gave a result")


async def test_a_plan_that_samples_owes_nothing_to_the_nodes_that_it_does_not_draw():
    text = "SwitchName=l1 Nodes=n[1-4]\nSwitchName=l2 Nodes=n[5-8]\nSwitchName=s Switches=l[1-2]\n"
    racks = detect.load(Path("t"), lambda _: text)
    check = replace(QUICK, method=Method.PAIRS, reach=Reach.BETWEEN_RACKS)
    done = await Bench([target(f"n{number}") for number in range(1, 9)], check, topology=racks).report()
    assert done.outcome == "passed"
    assert {each.status for each in done.targets} == {"passed", "skipped"}


@pytest.mark.parametrize(
    ("others", "busy", "cause"),
    [
        ([], [], "no other node is in the check"),
        ([target("b", hardware="A100")], [], "no other node in the check has the same hardware"),
        ([target("b"), target("c")], ["b", "c"], "no partner was available (b,c "),
    ],
)
async def test_a_node_with_no_partner_is_told_why(others, busy, cause):
    results = await Bench([target("a", gpus=1), *others], busy=busy).results()
    assert results["a"][0] == "incomplete"
    assert results["a"][1].startswith(f"the network was not tested: {cause}")


async def test_a_run_that_tested_no_node_does_not_give_one_nodes_reason_for_all():
    done = await Bench(map(target, "abc"), busy="bc").report()
    assert done.error == "quick: no node was tested"


async def test_a_burn_in_does_not_pass_a_rail_that_it_did_not_load(monkeypatch):
    async def load(bench, group, duration_s):
        bench.give(kinds.LOAD, group, ["rail0"])

    async def no_faults(*_):
        return {}

    monkeypatch.setattr(burn_in, "_load", load)
    monkeypatch.setattr(burn_in, "_faults_of", no_faults)
    await burn_in.run(bench := Bench([target("a", (0, 1)), target("b")], plan.burn_in(60).checks[0]))
    assert [bench.outcome.status(node) for node in "ab"] == ["incomplete", "passed"]
