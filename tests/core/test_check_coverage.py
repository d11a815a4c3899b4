"""A node passes only with every measurement that its check owes it, and is told the true cause if not."""

from dataclasses import replace
from pathlib import Path

import pytest

from railwatch.checks import kinds, plan
from railwatch.checks.plan import Method
from railwatch.checks.search.planner import Reach
from railwatch.leader.checks import burn_in
from railwatch.topology.formats import detect
from tests.support.check_rig import QUICK, Rig, ports_of_the_rig, target  # noqa: F401


@pytest.mark.parametrize("count", [2, 3, 4, 5])
async def test_without_pyverbs_no_node_passes(count):
    names = [f"n{number}" for number in range(count)]
    results = await Rig(map(target, names), no_verbs=names).results()
    assert {status for status, _ in results.values()} == {"incomplete"}
    assert any("rails were not tested: no partner could run" in reason for _, reason in results.values())


async def test_a_node_with_no_ports_and_no_partner_runs_a_collective_by_itself():
    rig = Rig([target("a"), target("b"), target("c", rails=())])
    assert set((await rig.results()).values()) == {("passed", None)}
    assert {each.test for each in rig.outcome.tests if "c" in each.nodes} == {kinds.NODE_COLLECTIVE}


async def test_a_tpu_is_said_not_to_be_tested():
    hosts = [target(name, ()) for name in "ab"]
    hosts[0].inventory.devices.add(id="tpu0", kind="DEVICE_KIND_TPU")
    notes = (await Rig(hosts).report()).checks[0].notes
    assert "a: a check does not test TPUs, so only the hosts were tested" in notes


async def test_an_accelerator_that_gave_no_result_is_untested():
    results = await Rig([target(name, gpus=2) for name in "ab"], silent=["gpu1"]).results()
    assert results["a"] == ("incomplete", "gpu1 was not tested: no test gave a result")


async def test_a_plan_that_samples_owes_nothing_to_the_nodes_that_it_does_not_draw():
    text = "SwitchName=l1 Nodes=n[1-4]\nSwitchName=l2 Nodes=n[5-8]\nSwitchName=s Switches=l[1-2]\n"
    racks = detect.load(Path("t"), lambda _: text)
    check = replace(QUICK, method=Method.PAIRS, reach=Reach.BETWEEN_RACKS, passes=1)
    done = await Rig([target(f"n{number}") for number in range(1, 9)], check=check, topology=racks).report()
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
    check = replace(QUICK, method=Method.PAIRS)
    results = await Rig([target("a"), *others], check=check, busy=busy).results()
    assert results["a"][0] == "skipped"
    assert results["a"][1].startswith(f"the network was not tested: {cause}")


async def test_a_run_that_tested_no_node_does_not_give_one_nodes_reason_for_all():
    done = await Rig(map(target, "abc"), check=replace(QUICK, method=Method.PAIRS), busy="bc").report()
    assert done.error == "quick: no node was tested"


async def test_a_burn_in_does_not_pass_a_rail_that_it_did_not_load(monkeypatch):
    async def load(bench, group, duration_s):
        bench.give(kinds.LOAD, group, {"rail0": 1})

    async def no_faults(*_):
        return {}

    monkeypatch.setattr(burn_in, "_load", load)
    monkeypatch.setattr(burn_in, "_faults_of", no_faults)
    await burn_in.run(bench := Rig([target("a", (0, 1)), target("b")], check=plan.burn_in(60).checks[0]))
    assert [bench.outcome.status(node) for node in "ab"] == ["incomplete", "passed"]
