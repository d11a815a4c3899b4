"""What a check tells an operator who follows it up, on one node and after a repair."""

import pytest

from railwatch.checks import kinds
from railwatch.checks.targets import still_failed
from railwatch.faults import check_rules
from railwatch.leader.checks import ports
from railwatch.v1 import check_pb2
from tests.support.check_rig import Rig, checked, ports_of_the_rig, target  # noqa: F401
from tests.support.nodes import Watched, gpu, port


def watched():
    return Watched().sample(gpu(1), port(1), port(2))


def tell(node, rule, label, test):
    kind = "node" if not label else "gpu" if label.startswith("gpu") else "nic"
    verdict = check_pb2.Verdict(kind=kind, id=f"node1/{label}".rstrip("/"), gauge=test, device=label)
    node.watch.checked(test, label, [check_rules.finding_of(rule, verdict, "r1")], node.now)


@pytest.mark.parametrize("test", [kinds.RAIL, kinds.LOOPBACK])
@pytest.mark.parametrize(("rule", "is_replaced"), [(check_rules.SLOW_NIC, True), (check_rules.ERRORS, False)])
def test_a_slow_culprit_replaces_the_warning_on_that_part_alone(test, rule, is_replaced):
    node = watched()
    for label in ("mlx5_1", "mlx5_2"):
        tell(node, check_rules.UNCONFIRMED, label, "rail (mild)")
    tell(node, rule, "mlx5_1", test)
    warned = {label for code, label, _ in node.codes if code == "check-unconfirmed"}
    assert warned == ({"mlx5_2"} if is_replaced else {"mlx5_1", "mlx5_2"})
    assert (rule.code, "mlx5_1", "critical") in node.codes


@pytest.mark.parametrize(
    ("rule", "label", "test", "remedy"),
    [
        (check_rules.WRONG_VALUES, "gpu1", kinds.LOAD, "`railwatch check run burn-in --nodes node1`"),
        (check_rules.WRONG_VALUES, "gpu1", kinds.MATMUL, "`railwatch check run --nodes node1`"),
        (check_rules.SLOW_GPU, "gpu1", kinds.MEMORY, "`railwatch check run --nodes node1`"),
        (check_rules.SLOW_NIC, "mlx5_1", kinds.RAIL, "`railwatch check run --nodes node1`"),
        (check_rules.ERRORS, "mlx5_1", kinds.LOAD, "`railwatch check link node1/mlx5_1`"),
        (check_rules.DIAGNOSTIC, "", kinds.dcgm(3), "a DCGM check of level 3 or above"),
        (check_rules.SLOW_NODE, "", kinds.MATMUL, "`railwatch check run` with two healthy nodes"),
    ],
)
def test_a_fault_that_remains_names_what_clears_it(rule, label, test, remedy):
    node = watched()
    tell(node, rule, label, test)
    expected = f"{label or 'chassis'} still has the fault {rule.code}, which clears when it passes {remedy}"
    assert still_failed(node.view.faults).startswith(expected)


def test_a_next_step_runs_as_it_is_written():
    cable = check_rules.for_verdict(check_rules.SLOW_NIC, "nic", "NODE7/mlx5_3", kinds.RAIL)
    assert "`railwatch check link NODE7/mlx5_3`" in cable.next_step
    odd = check_rules.for_verdict(check_rules.SLOW_GPU, "gpu", "a;b/gpu1", kinds.MATMUL)
    assert "`railwatch evidence 'a;b'`" in odd.next_step


async def test_a_node_whose_ports_are_all_slow_says_so_and_is_not_called_healthy():
    rig = await checked({"between rails": 0.4}, nodes="a")
    (reason,) = rig.outcome.reasons("a")
    assert reason.startswith("mlx5_0, mlx5_1, mlx5_2, mlx5_3 were slow, at up to 15")
    assert " of 400 Gb/s" in reason
    assert not rig.found and not rig.outcome.medians


async def test_a_node_that_only_missed_a_test_counts_as_healthy():
    rig = await checked(nodes="a", no_verbs="a")
    assert rig.not_passed == {"a": "incomplete"} and not rig.found
    assert "slow" not in " ".join(rig.outcome.reasons("a"))
    assert kinds.MATMUL in {key.test for key in rig.outcome.medians}


async def test_a_node_with_a_critical_fault_is_not_called_healthy():
    rig = await Rig([target("a", gpus=2)._replace(cannot_pass="gpu0 has the active fault xid-79")]).run()
    assert rig.outcome.tests and not rig.outcome.medians


@pytest.mark.parametrize(("before", "found"), [([], {}), (["rail2"], {"a/mlx5_2": "unconfirmed"})])
async def test_one_slow_port_is_called_slow_whatever_its_past(before, found):
    rig = await checked({"a/in2": 0.4}, nodes="a", slow_before={"a": before})
    assert rig.found == found and not rig.drained
    assert rig.outcome.reasons("a")[0].startswith("mlx5_2 was slow, at 15")


async def test_a_port_is_not_called_slow_for_its_workers_cpu(monkeypatch):
    async def limited(rig, own, pairs):
        result = await Rig.own_ports(rig, own, pairs)
        result.at_least = dict.fromkeys(result.values, 100.0)
        result.values = {}
        return result

    monkeypatch.setattr(ports, "own_ports", limited)
    (reason,) = (await checked(nodes="a")).outcome.reasons("a")
    assert "could not be verified" in reason


@pytest.mark.parametrize(
    ("nodes", "cause"), [("a", "it was the only node"), ("ab", "no other idle node of this run has the same")]
)
async def test_the_note_says_why_a_node_had_no_partner(nodes, cause):
    rig = await checked(nodes=nodes, busy=nodes[1:])
    assert any(note.startswith(cause) for note in rig.outcome.noted)
