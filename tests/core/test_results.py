import math

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.errors import RailwatchError
from railwatch.fleet.node import Contact, Node
from railwatch.fleet.pings import judge
from railwatch.traffic import live, perftest, presets, report
from railwatch.traffic.histogram import Histogram
from railwatch.traffic.pings import Member, PathLog, neighbors, with_former
from railwatch.traffic.plan import bind
from railwatch.traffic.tally import Tally
from railwatch.v1 import node_pb2
from railwatch.v1 import traffic_pb2 as pb


def histogram(values_ns):
    cut = [value >> max(0, value.bit_length() - 7) << max(0, value.bit_length() - 7) for value in values_ns]
    return pb.Histogram(values_ns=cut, counts=[1] * len(cut))


@given(st.lists(st.lists(st.integers(1, 10**11), min_size=1), min_size=1), st.sampled_from([0, 50, 99, 100]))
def test_merged_histograms_give_the_percentiles_of_all_samples(parts, percent):
    samples = sorted(value for part in parts for value in part)
    exact_ns = samples[max(0, math.ceil(percent * len(samples) / 100) - 1)]
    merged = Histogram(Histogram().add(histogram(part)) for part in parts)
    assert merged.percentiles_us(percent) == [pytest.approx(exact_ns / 1e3, rel=0.008)]


def tally_of(nodes, reports, pattern="bandwidth", **options):
    """`reports` has, by node, each queue pair's messages in one second, and the time to spare."""
    plan = (
        presets.script(presets.PresetOptions(pattern, message_bytes=125_000, **options), len(nodes))
        .experiments[0]
        .plan
    )
    tally = Tally(bind(plan, dict(enumerate(nodes)), [0]))
    for task in tally.tasks.values():
        messages, spare_s = reports.get(task.node, (0, 1))
        counts = [
            {"queue_pair": pair.id, "messages": messages} for pair in task.pairs.values() if pair.initiator
        ]
        progress = pb.Progress(task_id=task.id, measured_s=1, spare_s=spare_s, counts=counts, port="nic0")
        progress.counters["port_xmit_wait"] = 7 * (task.node == "c")
        tally.add(task.node, progress)
    return tally


def test_a_slow_flow_is_named_unless_a_cpu_held_it_back():
    reports = {"a": (1000, 0.9), "c": (400, 0.9), "e": (400, 0.02), "g": (990, 0.9), "h": (0, 0.02)}
    writes = report.experiment(tally_of("abcdefgh", reports))
    verdicts = [(flow.gbit_per_s, flow.slow, flow.cpu_limited) for flow in writes.flows]
    assert verdicts == [
        (1, False, []),
        (0.4, True, []),
        (0.4, False, ["e"]),
        (pytest.approx(0.99), False, []),
    ]
    assert writes.gbit_per_s == pytest.approx(2.79) and writes.notes == [report.cpu_note({"e"})]
    # A send costs its receiver's worker too.
    assert report.experiment(tally_of("abcdefgh", reports, op="send")).flows[3].cpu_limited == ["h"]


def test_perftests_latency_has_nulls_for_its_missing_percentiles_and_no_mean():
    tally = tally_of("ab", {"a": (5, 1)}, "ping-pong")
    summary = {"min_us": 1, "p50_us": 2, "p99_us": 3, "max_us": 4}
    tally.add("a", pb.Progress(task_id=0, counts=[{"summary": summary}]))
    document = msgspec.to_builtins(report.experiment(tally))
    assert document["latency"] == summary | {"p999_us": None, "p9999_us": None}
    assert document["flows"][0]["latency"] == document["latency"]


def test_too_few_messages_call_no_flow_slow():
    few = report.experiment(tally_of("abcdef", {"a": (50, 1), "c": (10, 1), "e": (50, 1)}))
    stalled = report.experiment(tally_of("abcdef", {"a": (500, 1), "c": (1, 1), "e": (500, 1)}))
    assert [[flow.slow for flow in each.flows] for each in (few, stalled)] == [
        [False] * 3,
        [False, True, False],
    ]


def test_flows_that_take_turns_do_not_add_up():
    tally = tally_of("abcd", {"a": (1000, 1), "c": (1000, 1)})
    assert report.experiment(tally).gbit_per_s == pytest.approx(2)
    next(task for task in tally.tasks.values() if task.node == "c").spec.delay_s = 1
    assert report.experiment(tally).gbit_per_s == pytest.approx(1)


def test_each_peer_of_a_preset_has_a_window_of_its_own():
    plan = presets.script(presets.PresetOptions("uniform-random"), 5).experiments[0].plan
    assert {(p.task.own_windows, p.task.send_depth, p.task.max_outstanding) for p in plan.parts} == {
        (True, 32, 128)
    }


def test_read_data_moves_towards_its_initiator():
    tally = tally_of("abc", {"a": (1000, 1)}, "incast", op="read")
    moved = [(node.sent_gbit_per_s, node.received_gbit_per_s) for node in report.experiment(tally).nodes]
    assert moved == [(0, 2), (1, 0), (1, 0)]
    view = live.LiveTrafficSummary("abc")
    view.update(tally, 1.0)
    assert [(cell.source, cell.destination, cell.gbit_per_s) for cell in view.message.cells] == [
        (1, 0, 1),
        (2, 0, 1),
    ]
    assert [(port.name, dict(port.counters)) for port in view.message.ports] == [
        ("c/nic0", {"port_xmit_wait": 7})
    ]


def test_the_live_view_of_a_large_run_is_small():
    nodes = [f"n{number}" for number in range(128)]
    view = live.LiveTrafficSummary(nodes)
    view.update(tally_of(nodes, dict.fromkeys(nodes, (1, 1)), "uniform-random"), 1.0)
    assert view.message.groups[0] == "n[0-3]" and view.message.ByteSize() < 16_000
    assert view.message.points[0].gbit_per_s == pytest.approx(128 * 127 / 1000)


def test_a_node_cannot_report_for_another():
    tally = tally_of("ab", {"a": (5, 1)})
    tally.add("b", pb.Progress(task_id=0, measured_s=1, counts=[{"messages": 99}]))
    tally.add(
        "a", pb.Progress(task_id=0, counts=[{"messages": 99, "work": 3}, {"messages": 9, "queue_pair": 4}])
    )
    assert report.experiment(tally).messages == 5


def test_perftest_takes_the_gpu_beside_the_port_and_refuses_what_it_cannot_do():
    devices = [{"id": "nic0", "rail": 0, "bridges": ["r1", "s1", "p0"]}]
    devices += [
        {"id": f"gpu{n}", "kind": "DEVICE_KIND_GPU", "bridges": [f"r{n}", f"s{n}", "p9"]} for n in range(3)
    ]
    round_ = bind(
        presets.script(presets.PresetOptions("bandwidth"), 2).experiments[0].plan, {0: "a", 1: "a"}, [0]
    )
    perftest.hand_over(round_, {"a": node_pb2.Inventory(devices=devices)}, gpu_memory=True)
    assert [task.rdma.gpu for task in round_["a"]] == ["gpu1"] * 2
    assert report.experiment(Tally(round_)).memory == "device"
    with pytest.raises(RailwatchError, match="validate_op_buffers"):
        perftest.check(
            presets.script(presets.PresetOptions("bandwidth", validate=True), 2).experiments[0].plan
        )


def members(**ports):
    return {
        node: Member(ord(node), [pb.PingAddress(port=name) for name in own]) for node, own in ports.items()
    }


def test_each_port_pings_the_next_of_its_name_and_answers_the_one_before():
    peers = neighbors(members(a="01", b="0", c="012"))
    said = {
        node: [(peer.address.port, peer.node, peer.pinged) for peer in own] for node, own in peers.items()
    }
    assert said["a"] == [("0", "b", True), ("0", "c", False), ("1", "c", True)]
    assert said["c"] == [("0", "a", True), ("0", "b", False), ("1", "a", True)]
    later = with_former(neighbors(members(a="0", d="0"))["a"], peers["a"][:2])
    assert [(peer.node, peer.pinged) for peer in later] == [("d", True), ("b", False), ("c", False)]


def test_losses_count_once_a_new_neighbor_has_had_time_to_answer():
    log = PathLog()
    log.aim(neighbors(members(a="01", b="01"))["a"])
    for second in range(100):
        log.add("0", ord("b"), None if second < 5 or second == 90 else 10.0, second)
        log.add("1", ord("b"), None, second)
        if second == 14:
            assert [(path.sent, path.lost) for path in log.paths(second)] == [(10, 0), (0, 0)]
    assert [(path.sent, path.lost, path.p50_us) for path in log.paths(99.5)] == [(60, 1, 10), (60, 60, 0)]


def ring(lost=(), slow=(), restarted=(), silent=()):
    nodes = {}
    for name, peer in zip("abcde", "bcdea", strict=True):
        path = pb.Path(port="rail 0", peer=peer, peer_generation=1, sent=60, lost=9 * (name in lost))
        path.p50_us = 900 if name in slow else 30
        status = node_pb2.Status(pings=pb.Pings(generation=1 + (name in restarted), paths=[path]))
        nodes[name] = Node(name, Contact.SILENT if name in silent else Contact.LIVE, status)
    paths = judge(nodes)
    return {path.node: path.state for path in paths.paths if path.state != "ok"}, paths.suspects


def test_paths_are_judged():
    assert ring(lost="a", slow="b") == ({"a": "lossy", "b": "slow"}, [("b", "rail 0")])
    assert ring(lost="a") == ({"a": "lossy"}, [])
    assert ring(lost="abc")[1] == []
    assert ring(lost="a", restarted="b") == ring(lost="a", silent="b") == ({"a": "unknown"}, [])
