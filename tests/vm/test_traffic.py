"""Traffic patterns and background pings on real verbs, between two hosts."""

import json
import shlex
from pathlib import Path

import pytest

from tests.support.patterns import config_text, open_loop, pattern_text, times_text
from tests.support.waiting import until
from tests.vm.lab import RAILWATCH, healths, workers

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1200)]

VALIDATE = "validate_op_buffers: true"
EVERY_OP = ("WRITE", "READ", "SEND_RECEIVE", "SEND_WITH_IMMEDIATE_RECEIVE", "WRITE_IMMEDIATE")
EXPLICIT = "explicit_traffic { flows [{target: 1 repeat: 2}, {initiator: 2}, {initiator: 1 target: 2}] }"
INCAST = "incast_traffic { sinks: 0 degree: 2 sources { all: true } }"
BANDWIDTH = "bandwidth_traffic { initiator: 2 target: 0 bidirectional: true }"
PING_PONG = "pingpong_traffic { initiator: 0 target: 1 iterations: 300 use_event: %s }"


def run(guest, *arguments, expect=0):
    return json.loads(guest.run(f"{RAILWATCH} traffic run {shlex.join(arguments)} --json", expect))


def run_file(guest, text):
    """Follower 0 is on one host, and 1 and 2 are on the other."""
    guest.run(f"echo {shlex.quote(text)} > /root/pattern.textpb")
    return run(guest, "/root/pattern.textpb", "--nodes", "g1,g2,g2")


def packets(guest):
    counters = "/sys/class/infiniband/rxe0/ports/1/hw_counters"
    return int(guest.run(f"cat {counters}/rcvd_pkts"))


@pytest.mark.parametrize(
    ("connection", "patterns"),
    [
        ("RC", [(EXPLICIT, {"ops": EVERY_OP, "batch": 2}), (PING_PONG % "false", {"size": 3000})]),
        ("RC", [(INCAST, {"size": 20_000}), (INCAST, {"ops": ["READ"], "load": open_loop(0.004)})]),
        (
            "RC",
            [
                ("uniform_random_traffic {}", {"ops": EVERY_OP, "load": open_loop(0.002, "POISSON")}),
                (BANDWIDTH, {"batch": 4, "traffic": "signal_only_last_op_in_batch: true traffic_class: 32"}),
            ],
        ),
        ("UD", [(EXPLICIT, {"load": open_loop(0.001, "UNIFORM")}), (PING_PONG % "true", {})]),
        (
            "UD",
            [
                ("uniform_random_traffic {}", {"load": open_loop(0.001)}),
                (BANDWIDTH, {"load": open_loop(0.001)}),
            ],
        ),
    ],
    ids=[
        "explicit and ping-pong",
        "incasts",
        "uniform and bandwidth",
        "UD explicit and ping-pong",
        "UD uniform and bandwidth",
    ],
)
def test_patterns_run_with_their_data_checked_and_the_ports_agree(guests, connection, patterns):
    defaults = {"times": times_text(4), "connection": connection, "more": VALIDATE}
    if connection == "UD":
        defaults |= {"ops": ["SEND_RECEIVE"], "size": 1000, "traffic": "inline_threshold: 64"}
    texts = (pattern_text(kind, identity=n, **defaults | own) for n, (kind, own) in enumerate(patterns))
    before = [packets(guest) for guest in guests]
    report = run_file(guests[0], config_text(*texts, size=3))
    (experiment,) = report["experiments"]
    assert report["passed"] and not report["simulated"] and experiment["validated"]
    assert (experiment["memory"], len(experiment["patterns"])) == ("host", 2)
    assert all(op["messages"] and op["latency"] for flow in experiment["flows"] for op in flow["ops"])

    claimed = {"g1": 0, "g2": 0}
    for flow in experiment["flows"]:
        delivered = 1 - flow["lost"] / (
            flow["messages"] + flow["lost"] * ("round trip" in flow["latency_of"])
        )
        for op in flow["ops"] if flow["initiator"] != flow["target"] else ():
            receiver = flow["initiator" if op["op"] == "read" else "target"]
            claimed[receiver] += op["messages"] * op["message_bytes"] * delivered
    counted = {port["node"]: port["counters"]["rx_bytes"] for port in experiment["ports"]}
    print(claimed, counted, experiment["notes"])
    for guest, packets_before in zip(guests, before, strict=True):
        assert claimed[guest.name] <= counted[guest.name]
        # Its MTU is 1,024.
        assert claimed[guest.name] / 1024 <= packets(guest) - packets_before
    # The rest is headers, acknowledgments and pongs.
    assert sum(counted.values()) < 2.5 * sum(claimed.values())


def test_perftest_can_be_the_engine(guests):
    options = ("--nodes", "g1,g2", "--engine", "perftest")
    (bandwidth,) = run(guests[0], "--pattern", "bandwidth", "--iterations", "320", *options)["experiments"]
    (port,) = (port for port in bandwidth["ports"] if port["node"] == "g2")
    assert (bandwidth["engine"], bandwidth["messages"]) == ("perftest", 320)
    assert bandwidth["gbit_per_s"] > 0 and port["counters"]["rx_bytes"] >= 320 << 16
    (latency,) = run(guests[0], "--pattern", "ping-pong", "--iterations", "200", *options)["experiments"]
    assert 0 < latency["latency"]["min_us"] <= latency["latency"]["p50_us"] <= latency["latency"]["max_us"]


def test_a_checks_tests_of_ports_run_and_a_killed_worker_is_not_a_slow_rail(guests):
    g1, _ = guests
    script = Path(__file__).with_name("port_tests.py").read_text()
    results = json.loads(g1.run(f"timeout 280 /opt/railwatch/bin/python -c {shlex.quote(script)}"))
    for name in ("loopback", "queue pairs", "perftest"):
        result = results[name]
        assert (result["values"] | result["at_least"])["rail0"] > 0 and not result["errors"], name
    started = g1.run("journalctl -u railwatch-agent -o cat | grep 'worker .* started' | tail -1")
    assert "perftest worker" in started and results["perftest"]["values"]
    killed = results["killed"]
    assert not killed["values"] and list(killed["worker_errors"]) == ["g1"]
    assert results["sources"][0] == "ERROR_SOURCE_WORKER"


def test_a_link_that_drops_ends_the_run_and_names_its_node(guests):
    g1, g2 = guests
    received = "$(cat /sys/class/net/roce/statistics/rx_bytes)"
    flowing = f"end=$(({received} + 30000000)); until (({received} > end)); do sleep 0.5; done"
    g2.start(f"{flowing}; ip link set roce down")
    try:
        report = run(g1, "--pattern", "bandwidth", "--nodes", "g1,g2", "--seconds", "600", expect=1)
    finally:
        g2.finish()
        g2.run("ip link set roce up")
    assert report["error"] == "g2: rxe0 is down" and report["experiments"][0]["gbit_per_s"] > 0
    until(lambda: healths(g1)["g2"] != "unhealthy", 90)


def test_background_pings_show_a_path_that_drops(guests):
    g1, g2 = guests

    def states():
        paths = json.loads(g1.run(f"{RAILWATCH} traffic paths --json", expect=None))["paths"]
        return {(path["node"], path["peer"], path["method"]): path["state"] for path in paths}

    config = "/etc/railwatch/monitor/railwatch.toml"
    g2.run(f"sed -i '/^.monitor.$/a ping = true' {config}; systemctl restart railwatch-monitor")
    until(lambda: states() == {("g1", "g2", "rdma"): "ok", ("g2", "g1", "rdma"): "ok"}, 180, "healthy paths")
    g1.run("ip neigh replace 198.51.100.2 lladdr 52:54:00:00:00:99 dev roce nud permanent")
    try:
        until(lambda: states().get(("g2", "g1", "rdma")) == "lossy", 90, "the loss")
    finally:
        g1.run("ip neigh del 198.51.100.2 dev roce")
    assert "ping" in workers(g1)
    g1.run(f"{RAILWATCH} maintenance start g1")
    assert not workers(g1) and "uverbs" not in g1.run("ls -l /proc/[0-9]*/fd 2>&- || true")
    g1.run(f"{RAILWATCH} maintenance end g1")
    g2.run(f"sed -i 's/ping = true/ping = false/' {config}; systemctl restart railwatch-monitor")
    until(lambda: not workers(g1) and not workers(g2), 90, "the pings' end")
