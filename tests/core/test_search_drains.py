"""No drain without evidence against that node: what looks like a node's fault, and is not."""

from dataclasses import replace

import pytest

from railwatch.checks.baseline import BaselineKey
from railwatch.checks.search import verdicts
from railwatch.checks.search.layout import Layout
from railwatch.checks.search.metric import Metric
from railwatch.checks.search.search import Search
from railwatch.topology.graph import Switch, Topology
from tests.support.check_rig import HEALTHY, QUICK, Rig, checked, ports_of_the_rig, target, tree  # noqa: F401

NODES = list(tree(4).nodes)


def varying(round_):
    return 0.2 + 0.12 * (round_ % 5)


def moved(topology, node, to):
    def nodes(switch):
        kept = tuple(each for each in switch.nodes if each != node)
        return (*kept, node) if switch.name == to else kept

    return Topology(tuple(Switch(each.name, nodes(each), each.switches) for each in topology.switches))


@pytest.mark.parametrize(("speed", "found"), [(0.87, {}), (0.7, {"n[0-31]/gpu3": "inconclusive"})])
async def test_a_slot_that_is_slow_on_every_node_is_one_finding(speed, found):
    rig = await checked({"*/gpu3": speed, "n5/gpu3": 0.4})
    assert rig.found == found | {"n5/gpu3": "slow-gpu"}
    assert rig.not_passed == {"n5": "failed"}
    assert bool(found) != any("gpu3 reached" in note for note in rig.outcome.notes)


async def test_a_rail_that_reaches_no_peer_hides_no_other_fault():
    rig = await checked({"*/out3": 0, "n5/adapter1": 0.5})
    assert rig.found == {"n[0-31]/rail3": "inconclusive", "n5/mlx5_1": "slow-nic"}


async def test_what_most_nodes_have_drains_none():
    rig = await checked({f"n{node}/gpu{node % 4}": 0.5 for node in range(5)}, tree(1))
    assert rig.found == {"n[0-4]": "inconclusive"}


async def test_nor_does_what_a_quarter_of_a_fleet_has_alike():
    assert (await checked({f"n{node}/gpu*": 0.75 for node in range(8)})).found == {"n[0-7]": "inconclusive"}
    assert len((await checked({f"n{node}/gpu*": 0.75 for node in range(7)})).drained) == 7


async def test_ports_of_two_rates_are_not_compared():
    targets = [target(name, range(4), rate=400 if number % 4 else 200) for number, name in enumerate(NODES)]
    rig = await Rig(targets, topology=tree(4)).run()
    assert (rig.found, rig.not_passed) == ({}, {})


@pytest.mark.parametrize("nodes", ["a", "abcd"])
async def test_a_baseline_alone_drains_no_node(nodes):
    high = {BaselineKey("matmul", target("a", range(4), 4).hardware, 1): 2 * HEALTHY}
    rig = await checked(nodes=nodes, baseline=high)
    assert not rig.drained and rig.not_passed == dict.fromkeys(nodes, "doubtful")


async def test_a_whole_node_is_not_drained_beside_one_peer():
    assert (await checked({"a/gpu*": 0.5}, nodes="ab")).found == {"a": "unconfirmed"}
    assert (await checked({"a/gpu*": 0.5}, nodes="abc")).found == {"a": "slow-node"}
    assert not (await checked({"a/gpu*": 1.3}, nodes="abc")).drained
    assert not (await Rig([target(name, (), 1) for name in "ab"], {"a/gpu0": 0.5}).run()).drained


async def test_a_device_that_was_ever_good_is_not_drained():
    rounds = iter([1])
    rig = await checked({"n3/gpu1": lambda round_: next(rounds, 0.5) if round_ == 2 else 0.5}, outliers=0.05)
    assert "n3/gpu1" in rig.found and not rig.drained


async def test_a_loopback_that_the_rails_contradict_is_no_fault():
    rig = await checked({"n3/loopback1": 0.5, "n3/in1": lambda round_: 0.5 if round_ == 1 else 1})
    assert (rig.found, rig.not_passed) == ({}, {})


@pytest.mark.parametrize("nodes", ["a", "abcd"])
async def test_adapters_that_cannot_loop_back_are_no_fault(nodes):
    rig = await checked({"*/loopback*": 0}, nodes=nodes)
    assert (rig.found, rig.not_passed) == ({}, {})
    assert "failed the loopback test" in rig.outcome.notes[0]


async def test_a_collective_that_fails_everywhere_is_one_finding():
    assert (await checked({"*/collective*": 0}, tree(1))).found == {"n[0-7]": "inconclusive"}


async def test_with_no_topology_a_slow_leaf_is_one_finding():
    rig = await checked({"leaf1/2": 0.5}, nodes=NODES, truth=tree(4))
    assert rig.found == {"n[8-15]/rail2": "inconclusive"}


@pytest.mark.parametrize(("erring", "code"), [([], "unconfirmed"), (["n3/rail2"], "slow-nic")])
async def test_with_no_topology_only_its_own_counters_isolate_a_cable(erring, code):
    rig = await checked({"n3/out2": 0.5}, nodes=NODES, truth=tree(4), erring=erring)
    assert rig.found == {"n3/mlx5_2": code}


@pytest.mark.parametrize("slow", ["leaf1/2", "leaf1^/2", "leaf1", "leaf1^"])
@pytest.mark.parametrize("seed", range(2))
async def test_a_node_in_the_wrong_rack_is_not_drained_for_its_real_one(slow, seed):
    rig = await checked({slow: 0.5}, moved(tree(4), "n9", "leaf0"), truth=tree(4), seed=seed)
    assert rig.found and not rig.drained


async def test_nor_is_it_if_the_rest_of_its_real_rack_is_busy():
    busy = [f"n{number}" for number in range(8, 24) if number != 9]
    rig = await checked({"leaf1/2": 0.5}, moved(tree(4), "n9", "leaf0"), truth=tree(4), busy=busy)
    assert rig.found == {"n9/mlx5_2": "unconfirmed"}


@pytest.mark.parametrize("busy", [[], NODES[8:]])
@pytest.mark.parametrize(("is_cabled", "code"), [(False, "unconfirmed"), (True, "slow-nic")])
async def test_a_port_that_is_slow_only_to_receive_drains_only_by_the_fabrics_own_topology(
    is_cabled, code, busy
):
    assert (await checked({"n3/in2": 0.5}, is_cabled=is_cabled, busy=busy)).found == {"n3/mlx5_2": code}


async def test_a_file_with_one_switch_does_not_say_who_shares_a_leaf():
    nodes = NODES[:9]
    flat = Topology((Switch("all", tuple(nodes)),))
    assert (await checked({"leaf1^/2": 0.5}, flat, truth=tree(4))).found == {"n8/mlx5_2": "unconfirmed"}


async def test_gpus_of_two_models_in_one_node_are_not_compared():
    targets = [target(name, (), 4) for name in "abc"]
    for each in targets:
        each.inventory.devices[3].info["model"] = "A100"
    for own in (targets, targets[:1]):
        rig = await Rig(own, {"*/gpu3": 0.3}).run()
        assert (rig.found, rig.not_passed) == ({}, {})


@pytest.mark.parametrize(
    ("also_slow", "is_cabled"), [({"leaf1^/2": 0.7}, False), ({"*/out2": 0.6}, False), ({"leaf0": 0.7}, True)]
)
async def test_a_cable_does_not_drain_while_what_it_shares_is_in_question(also_slow, is_cabled):
    rig = await checked({"n3/out2": 0.2} | also_slow, is_cabled=is_cabled)
    assert not rig.drained and rig.not_passed["n3"] == "doubtful"


def test_a_partner_that_was_never_good_isolates_nothing():
    topology = Topology(
        (Switch("l1", tuple("abc")), Switch("l2", tuple("xyz")), Switch("s", (), ("l1", "l2")))
    )
    search = Search(Layout(topology, "abcxyz"), [Metric("rail", "Gb/s", 2, "nic", ["r"])], {})
    for round_, pair in enumerate(["ab", "ab", "ab", "ab", "ax", "az", "ay"]):
        search.record(round_, "rail", tuple(pair), {"r": 100})
    for round_, pair in enumerate(["cx", "cy", "xy", "yz", "xz"] * 20):
        search.record(round_, "rail", tuple(pair), {"r": 400})
    list(search.review())
    (verdict,) = verdicts.conclude([search], cabled_to=lambda node, _: search.layout.above[node][0]).verdicts
    assert (verdict.id, verdict.kind) == ("a/r", "inconclusive")


async def test_errors_with_one_partner_may_be_that_partners():
    class InRoundTwo:
        def __contains__(self, port):
            return port == "n3/rail2" and len(rig.outcome.rounds) == 2

    targets = [target(name, range(4)) for name in NODES]
    rig = Rig(targets, {"n3/out2": 0.5}, truth=tree(4), erring=InRoundTwo())
    assert (await rig.run()).found == {"n3/mlx5_2": "unconfirmed"}


async def test_two_rounds_drain_nothing_however_many_tests_they_have():
    def until_round_3(round_):
        if round_ == 3:
            raise TimeoutError
        return 0.5

    rig = Rig(
        [target(name, (), 4) for name in NODES], {"n3/gpu1": until_round_3}, check=replace(QUICK, passes=1)
    )
    with pytest.raises(TimeoutError):
        await rig.run()
    assert rig.found == {"n3/gpu1": "unconfirmed"}


async def test_two_ports_that_are_slow_alike_may_be_in_the_wrong_rack():
    assert not (await checked({"n3/out2": 0.5, "n20/out2": 0.5})).drained
    assert (await checked({"n3/out2": 0.5, "n20/out2": 0.25})).drained == {"n3/mlx5_2", "n20/mlx5_2"}


@pytest.mark.parametrize(
    ("topology", "found"), [(tree(8), ["unconfirmed"] * 12), (tree(16, size=4), ["inconclusive"] * 4)]
)
async def test_dead_ports_on_all_rails_are_named_unless_each_rail_has_half_a_racks_worth(topology, found):
    rig = await checked({f"n{3 + 5 * number}/out{number % 4}": 0 for number in range(12)}, topology)
    assert list(rig.found.values()) == found


async def test_two_slow_cables_of_one_node_may_be_two_leaves_of_another_rack():
    slow = {"n3/out1": 0.5, "n3/out2": 0.25}
    targets = [target(name, range(8)) for name in NODES]
    assert not (await Rig(targets, slow, topology=tree(4)).run()).drained
    assert len((await Rig(targets, slow, topology=tree(4), is_cabled=True).run()).drained) == 2


async def test_a_rail_that_is_slow_on_other_hardware_may_hold_a_misplaced_node():
    truth = moved(tree(2), "n3", "leaf1")
    targets = [target(name, range(4), hardware="A" if name in NODES[:8] else "B") for name in NODES[:16]]
    rig = await Rig(targets, {"leaf1/2": 0.5}, topology=tree(2), truth=truth).run()
    assert not rig.drained and rig.found["n3/mlx5_2"] == "unconfirmed"


async def test_a_file_that_gives_a_node_one_neighbor_does_not_drain_it():
    assert (await checked({"n3/out1": 0.5}, tree(4, size=2))).drained == set()
    assert (await checked({"n3/out1": 0.5}, tree(4, size=3))).drained == {"n3/mlx5_1"}


async def test_a_leaf_that_is_slow_on_most_rails_may_hold_any_slow_port():
    assert not (await checked({"leaf1": 0.7, "n3/out1": 0.4})).drained


async def test_a_misplaced_node_is_not_drained_for_a_link_that_a_slow_adapter_hides():
    truth = tree(3, size=3)
    slow = {"leaf1^/2": 0.7, "n3/adapter2": 0.7}
    assert (await checked(slow, moved(truth, "n5", "leaf0"), truth=truth)).drained == {"n3/mlx5_2"}


async def test_with_no_topology_the_slow_leaves_of_several_rails_are_one_finding_each():
    rig = await checked({f"leaf{rail}/{rail}": 0.5 for rail in range(3)}, nodes=tree(8).nodes, truth=tree(8))
    assert rig.found == {f"n[{8 * rail}-{8 * rail + 7}]/rail{rail}": "inconclusive" for rail in range(3)}


async def test_three_alike_ports_of_one_rail_are_one_finding():
    rig = await checked({f"n{node}/out2": 0.5 for node in (3, 12, 20)})
    assert rig.found == {"n[3,12,20]/rail2": "inconclusive"}


async def test_a_slightly_slow_leaf_does_not_pass_a_slower_port_on_it():
    assert "n3" in (await checked({"leaf0/1": 0.85, "n3/out1": 0.7})).not_passed


async def test_a_port_that_matches_its_peers_on_a_slightly_slow_rail_is_not_drained_for_its_loopback():
    assert not (await checked({"*/out1": 0.87, "n3/loopback1": 0.5})).found


async def test_a_port_that_is_as_slow_as_another_racks_leaf_may_be_on_it():
    rig = await checked({"leaf1/2": 0.5}, truth=moved(tree(4), "n3", "leaf1"))
    assert rig.found == {"leaf1/rail2": "slow-switch", "n3/mlx5_2 or leaf1/rail2": "unconfirmed"}
    assert rig.outcome.verdicts[1].alternatives == ("n3/mlx5_2", "leaf1/rail2")


async def test_a_port_that_is_slow_only_with_some_partners_is_not_flaky():
    truth = tree(4)
    for node in NODES[:4]:
        truth = moved(truth, node, "leaf1")
    rig = await checked({"leaf0^/2": 0.5}, truth=truth)
    assert "flaky" not in rig.found.values()
    reasons = [reason for node in NODES[:8] for reason in rig.outcome.reasons(node)]
    assert any("mlx5_2 was slow in the rail test only with" in reason for reason in reasons)


async def test_a_port_a_fifth_below_the_other_rails_does_not_pass_because_its_own_rail_is_a_little_slow():
    rig = await checked({"*/out1": 0.84, "n3/out1": 0.78})
    assert (rig.found, rig.not_passed) == ({}, {"n3": "incomplete"})


async def test_a_rail_that_is_slow_with_every_partner_does_not_clear_a_slow_loopback():
    rig = await checked({"a/adapter1": 0.5, "b/out1": 0.5}, nodes="abc")
    assert rig.drained == {"a/mlx5_1"}


async def test_a_leaf_that_lets_some_traffic_through_is_not_dead():
    rig = await checked({"leaf1^/2": 0.5, "n8/in2": 0}, busy=NODES[10:20])
    assert rig.found["n8/mlx5_2"] == "unconfirmed"


@pytest.mark.parametrize(
    ("speed", "erring", "is_named"),
    [(0.3, (), True), (varying, (), False), (varying, {"n8/rail2"}, True)],
)
async def test_on_a_busy_fabric_a_port_is_named_if_its_results_agree_or_it_counts_errors(
    speed, erring, is_named
):
    crowded = {f"leaf1^/{rail}": 0.6 for rail in (0, 1, 3)}
    rig = await checked(crowded | {"n8/in2": speed}, busy=NODES[11:20], erring=erring)
    assert any("n8/mlx5_2" in each for each in rig.found) == is_named
    assert "n8" in rig.not_passed


async def test_other_jobs_traffic_hides_no_port_that_counts_errors_though_its_leaf_may_be_the_cause():
    slow = {"leaf1^/0": 0.6, "leaf1^/2": 0.6, "n8/in2": varying}
    rig = await checked(slow, busy=NODES[10:20], erring={"n8/rail2"})
    assert rig.found == {"leaf1/rail2 or n8/mlx5_2": "inconclusive"}


async def test_an_idle_rack_is_not_blamed_for_traffic_elsewhere_in_a_busy_fabric():
    assert not (await checked({"leaf0": varying}, busy=NODES[12:])).found
    assert (await checked({"leaf0": 0.5}, busy=NODES[12:])).found == {"leaf0": "slow-switch"}


async def test_all_cables_of_a_node_do_not_fail_at_once():
    assert (await checked({"n3/out*": 0.5}, is_cabled=True)).found == {"n3": "unconfirmed"}


async def test_a_racks_only_idle_node_is_not_drained_for_its_leaf():
    rig = await checked({"leaf1/2": 0.5}, busy=NODES[9:16], is_cabled=True)
    assert rig.found == {"n8/mlx5_2 or leaf1/rail2": "unconfirmed"}


@pytest.mark.parametrize("crowded", [{"leaf1^": 0.5}, {"leaf1^/1": 0.5, "leaf1^/2": 0.3}])
async def test_other_jobs_traffic_names_nothing_and_passes_nothing(crowded):
    lone = await checked(crowded, busy=NODES[9:20])
    assert (lone.found, lone.not_passed) == ({}, {"n8": "incomplete"})
    with_neighbors = await checked(crowded, busy=NODES[12:20])
    assert (with_neighbors.found, with_neighbors.not_passed) == ({}, {})
    assert "Other jobs' traffic may be the cause" in with_neighbors.outcome.notes[0]


@pytest.mark.parametrize(
    ("part", "found"), [("n3/collective*", {"n3": "collective"}), ("leaf0", {"leaf0": "slow-switch"})]
)
async def test_on_a_busy_fabric_only_results_that_agree_name_a_node_or_a_leaf(part, found):
    busy = [*NODES[5:8], *NODES[12:]]
    targets = [target(name, range(4), 1) for name in NODES]
    assert (await Rig(targets, {part: 0.5}, topology=tree(4), busy=busy).run()).found == found
    rig = await Rig(targets, {part: varying}, topology=tree(4), busy=busy).run()
    assert not rig.found and rig.not_passed["n3"] == "incomplete"


async def test_other_jobs_traffic_hides_no_dead_cable():
    rig = await checked({"leaf1^/0": 0.5, "leaf1^/1": 0.5, "n8/in2": 0}, busy=NODES[9:20])
    assert rig.found == {"n8/mlx5_2 or leaf1/rail2": "unconfirmed"}


async def test_a_worker_that_dies_is_never_the_hardware():
    once = await checked(crashes={"n3": 2})
    assert (once.found, once.not_passed) == ({}, {})
    always = await checked(crashes={"n3": 999})
    assert (always.found, always.not_passed) == ({"n3": "setup"}, {"n3": "doubtful"})


@pytest.mark.parametrize(("limit", "others"), [(300, set()), (200, {"incomplete"})])
async def test_a_cpu_limited_worker_proves_only_what_it_reached(limit, others):
    rig = await checked({"n3/adapter1": 0.2}, cpu_limit=limit)
    assert rig.found == {"n3/mlx5_1": "slow-nic"}
    assert {status for node, status in rig.not_passed.items() if node != "n3"} == others
