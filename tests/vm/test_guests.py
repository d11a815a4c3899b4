"""The installed agent under real systemd, on Soft-RoCE and /dev/kmsg, set up by docs/guides/set-up.md."""

import json
import time

import pytest

from tests.support.waiting import until
from tests.vm.lab import RAILWATCH, healths, workers

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1200)]


def alerts(guest, **wanted):
    time.sleep(0.5)
    return [
        alert
        for alert in map(json.loads, guest.run("cat /root/alerts").splitlines())
        if wanted.items() <= alert.items()
    ]


def alert(guest, **wanted):
    return until(lambda: alerts(guest, **wanted), 90, f"an alert with {wanted}")[0]


def test_the_services_are_up_and_confined(guests):
    for role in ("agent", "monitor"):
        shown = guests[1].run(f"systemctl show railwatch-{role} -p Type,ActiveState,NRestarts,WatchdogUSec")
        assert set(shown.split()) == {"Type=notify", "ActiveState=active", "NRestarts=0", "WatchdogUSec=30s"}
    capabilities = guests[0].run(
        "grep CapEff /proc/$(systemctl show railwatch-agent -p MainPID --value)/status"
    )
    assert int(capabilities.split()[1], 16) == 1 << 34, "only CAP_SYSLOG"


def test_an_rdma_probe_reports_bandwidth_and_latency(guests):
    g1, g2 = guests

    def received_bytes():
        return int(g2.run("cat /sys/class/net/roce/statistics/rx_bytes"))

    before = received_bytes()
    report = json.loads(g1.run(f"{RAILWATCH} probe rdma g1 g2 --seconds 4 --json"))
    moved_bytes = received_bytes() - before
    bandwidth, latency = report["measurements"]
    print(report)
    assert report["passed"] and not report["simulated"]
    assert (bandwidth["probe"], bandwidth["node"], bandwidth["device"], bandwidth["peer"]) == (
        "rdma-write",
        "g1",
        "rxe0",
        "g2",
    )
    # The kernel's own count shows that what was reported did cross the link.
    claimed_bytes = bandwidth["iterations"] * bandwidth["message_bytes"]
    assert 0 < claimed_bytes <= moved_bytes
    assert 4 <= claimed_bytes * 8e-9 / bandwidth["gbit_per_s"] < 19
    assert latency["iterations"] > 0
    assert 0 < latency["min_us"] <= latency["p50_us"] <= latency["p99_us"] <= latency["max_us"]
    assert "verbs" not in workers(g2)


def test_a_path_that_drops_everything_fails_the_probe(guests):
    g1, _ = guests
    g1.run("ip neigh replace 198.51.100.2 lladdr 52:54:00:00:00:99 dev roce nud permanent")
    try:
        report = json.loads(g1.run(f"{RAILWATCH} probe rdma g1 g2 --seconds 1 --json", expect=1))
    finally:
        g1.run("ip neigh del 198.51.100.2 dev roce")
    assert not report["passed"]
    assert all(measurement["error"] for measurement in report["measurements"])
    assert "gbit_per_s" not in report["measurements"][0]


def test_a_link_going_down_raises_an_alert_and_coming_back_clears_it(guests):
    g1, g2 = guests
    g2.run("ip link set roce down")
    raised = alert(g1, code="port-down", event="raised")
    assert (raised["node"], raised["device"], raised["severity"]) == ("g2", "rxe0", "critical")
    assert "rxe0 is down" in g1.run(f"{RAILWATCH} probe rdma g1 g2", expect=1)
    g2.run("ip link set roce up")
    assert alert(g1, code="port-down", event="cleared")["id"] == raised["id"]
    # In the first three minutes after boot, a lost link is not counted as a bounce.
    if alerts(g1, code="port-bounced"):
        assert healths(g1) == {"g1": "healthy", "g2": "degraded"}
        g1.run(f"{RAILWATCH} faults clear g2 port-bounced")
    until(lambda: healths(g1) == {"g1": "healthy", "g2": "healthy"}, 90)


def test_an_xid_in_the_kernel_log_reaches_mosquitto_sub_and_is_counted_once_across_a_restart(guests):
    g1, g2 = guests
    line = "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."
    g2.run(f"echo '<4>{line}' > /dev/kmsg")
    raised = alert(g1, code="xid-79", event="raised")
    assert (raised["node"], raised["pci"], raised["action"], raised["evidence"]) == (
        "g2",
        "0000:3b:00.0",
        "reboot",
        [line],
    )
    assert json.loads(g2.run(f"{RAILWATCH} scan --json", expect=1))["faults"][0]["id"] == raised["id"]

    g2.run("systemctl restart railwatch-agent")
    until(lambda: len(alerts(g1, event_id=raised["event_id"])) >= 2, 90, "the fault's repeat")
    until(lambda: healths(g1)["g2"] == "unhealthy", 90)
    assert [
        fault["count"] for fault in json.loads(g1.run(f"{RAILWATCH} faults list --json", expect=1))["faults"]
    ] == [1]
    g1.run(f"{RAILWATCH} faults clear g2 xid-79")
    assert alert(g1, code="xid-79", event="cleared")["id"] == raised["id"]
    assert not alerts(g1, code="node-lost")


def test_records_overwritten_while_the_agent_is_stopped_make_the_node_unknown(guests):
    g1, g2 = guests
    assert not alerts(g1, code="kernel-log-lost")
    g2.run("systemctl stop railwatch-agent")
    # 900 kB, which is several times the ring buffer. The rate limit is for each open file.
    g2.run("for _ in $(seq 1000); do printf '<7>%0900d\\n' 0 > /dev/kmsg; done")
    g2.run("systemctl start railwatch-agent")
    assert alert(g1, code="kernel-log-lost", event="raised")["node"] == "g2"
    assert healths(g1)["g2"] == "unknown"
    g1.run(f"{RAILWATCH} faults clear g2 kernel-log-lost")
    until(lambda: healths(g1)["g2"] == "healthy", 90)


def test_within_its_sandbox_the_agent_serves_any_users_job_and_its_own_root(guests):
    g1, g2 = guests
    as_nobody = f"2>&1 setpriv --reuid=65534 --regid=65534 --clear-groups env HOME=/none {RAILWATCH}"
    assert "it has no accelerator" in g2.run(f"{as_nobody} job register j --devices 0", expect=2)
    assert "no agent answers" in g2.run(f"{as_nobody} maintenance start", expect=2)
    # With no config, and so with no broker and no certificate.
    assert "g2: in maintenance" in g2.run(f"HOME=/none {RAILWATCH} maintenance start --reason cable")
    g2.run("echo '<3>EDAC MC0: 1 UE memory read error on DIMM_A1' > /dev/kmsg")
    until(lambda: healths(g1)["g2"] == "unhealthy", 90)
    g1.run(f"{RAILWATCH} evidence g2 -o /root/g2.tar.gz")
    assert "DIMM_A1" in g1.run("tar -xzOf /root/g2.tar.gz --wildcards '*/kernel.log' | grep EDAC")
    g1.run(f"{RAILWATCH} faults clear g2 memory-uncorrected && {RAILWATCH} maintenance end g2")
    assert not alerts(g1, code="memory-uncorrected")


def test_the_watchdog_restarts_a_frozen_agent(guests):
    g1, _ = guests
    g1.run("systemctl kill --kill-whom=main -s STOP railwatch-agent")
    alert(g1, code="node-lost", node="g1", event="raised")
    until(lambda: alerts(g1, code="node-lost", node="g1", event="cleared"), 180, "the agent's return")
    assert g1.run("systemctl show railwatch-agent -p NRestarts --value").strip() == "1"
