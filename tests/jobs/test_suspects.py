from railwatch.fleet.annotations import Annotations, ScheduledJob
from railwatch.fleet.node import Contact, Node, read_faults
from railwatch.jobs import suspects
from tests.support.nodes import Watched, gpu, port
from tests.support.roots import xid

JOB = ScheduledJob("7", "llama", "u1")
BUSY = {"utilisation_percent": 99, "clock_mhz": 1980, "clock_reasons": 4}


def run(watched, minutes, first=BUSY, errors=0, waits=100):
    for _ in range(3 * minutes):
        tick = watched.wait(18).now_s // 20
        watched.sample(gpu(0, **first), gpu(1, **BUSY))
        watched.sample(
            port(0, port_xmit_wait_total=tick * waits, packet_seq_err_total=9000 + tick * errors),
            source="rdma",
        )
    return watched


def node(name, watched, contact=Contact.LIVE):
    status = watched.status()
    return Node(name, contact, status, read_faults(status, name), annotations=Annotations((JOB,)))


def fresh():
    return Watched(["nvidia", "rdma"])


def test_a_jobs_devices_are_ranked_by_what_the_hour_held():
    throttled = run(run(fresh(), 15, BUSY | {"clock_mhz": 990, "clock_reasons": 0x40}), 15)
    nodes = [
        node("idle", run(fresh(), 30, {"utilisation_percent": 0, "clock_mhz": 300, "clock_reasons": 1})),
        node("lossy", run(fresh(), 30, errors=2)),
        node("congested", run(fresh(), 30, waits=500)),
        node("throttled", throttled),
        node("silent", run(fresh(), 1), Contact.SILENT),
        node("broken", run(fresh(), 30).log(xid(79, bus=0x28))),
    ]
    assert suspects.running(nodes) == {JOB: nodes} and 1700 < suspects.watched_s(nodes) < 1800
    assert [(row.node, row.device, row.reasons) for row in suspects.suspects(nodes) if row.score] == [
        ("broken", "gpu1", ["Xid 79, GPU fell off the bus"]),
        ("silent", None, ["health unknown: the agent has stopped reporting"]),
        (
            "throttled",
            "gpu0",
            ["clock 1,491 MHz, 25% below the median of 1,980", "throttling for 49% of busy time"],
        ),
        ("lossy", "mlx5_0", ["178 errors"]),
        ("congested", "mlx5_0", ["congestion counters rose by 44,500 (median 8,900)"]),
    ]
    assert suspects.hardware_of(node("a", throttled), "gpu0").device.hour_throttled_percent > 0
    assert suspects.hardware_of(node("a", run(throttled, 47)), "gpu0").device.reasons == []
