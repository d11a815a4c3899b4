"""Acks, evidence, jobs and floods, on real agents and Mosquitto."""

import itertools
import json
import os
import socket
import subprocess
import tarfile
import tempfile
from pathlib import Path

import psutil
import pytest

from railwatch import config, job_client
from railwatch.bus.viewer import Viewer
from railwatch.wire.topics import HEARTBEAT_S
from railwatch_tui.app import RailwatchApp
from tests.support import needs
from tests.support.roots import xid
from tests.support.screen import text_of
from tests.support.waiting import eventually, until

UCE = "ascend-80E01801"


@pytest.fixture
def bus(cluster):
    cluster.broker()
    return cluster.subscriber()


def start(cluster, bus, library, **settings):
    path = cluster.config("n", agent={"sample_interval_s": 0.2} | settings.pop("agent", {}), **settings)
    agent = cluster.agent("n", library.environment, config=path)
    until(lambda: bus.are_ready("n") and len(bus.statuses("n")[-1].devices) == 8, what="a first sample")
    return agent


@pytest.mark.hosts
@pytest.mark.waits
def test_a_flood_is_one_fault_a_handful_of_alerts_flat_memory_and_no_late_heartbeat(cluster, bus, nvml):
    agent, root = psutil.Process(start(cluster, bus, nvml).pid), cluster.root("n")

    def flood(lines, total):
        root.log(*(xid((13, 43, 48)[n % 3], text=f"pid={n}, name=train, line {n}") for n in range(lines)))
        until(lambda: [f.count for f in bus.statuses("n")[-1].faults] == [total], 100, "the whole count")
        return agent.memory_info().rss

    before = flood(20_000, 20_000)
    assert flood(180_000, 200_000) - before < 4 << 20
    assert [(alert["event"], alert["code"]) for alert in bus.alerts()] == [
        ("raised", "xid-13"),
        ("cleared", "xid-13"),
        ("raised", "xid-48"),
    ]
    sent = [status.sent_unix_s for status in bus.statuses("n")]
    assert max(later - earlier for earlier, later in itertools.pairwise(sent)) < 2 * HEARTBEAT_S


def test_an_ack_reaches_subscribers_and_runs_out(cluster, bus, nvml):
    start(cluster, bus, nvml)
    cluster.root("n").log(xid(48), xid(48, bus=0x28))
    bus.alert(device="gpu1")
    assert "name one of gpu0/xid-48, gpu1/xid-48" in cluster.railwatch("faults", "ack", "n", "xid-48").stderr
    done = cluster.railwatch("faults", "ack", "n", "gpu1/xid-48", "--for", "2s", "--note", "ticket 7")
    assert "keep jobs off the node" in done.stdout
    until(lambda: len(bus.alerts(device="gpu1")) == 3, what="the ack's end")
    story = [(a["event"], a["drain"], a["ack"] and a["ack"]["note"]) for a in bus.alerts(device="gpu1")]
    assert story == [("raised", True, None), ("changed", True, "ticket 7"), ("changed", True, None)]


async def test_ack_and_clear_from_the_tui(cluster, bus, nvml):
    start(cluster, bus, nvml)
    cluster.root("n").log(xid(48))
    settings = config.load(cluster.folder / "common.toml")
    async with (app := RailwatchApp(settings, Viewer(settings))).run_test() as pilot:

        async def press(keys, shown):
            await pilot.press(*keys)
            await eventually(lambda: shown in text_of(app), what=shown)

        await press("2", "double-bit")
        await press(["a", *"[b]t7", "enter"], "acked: Xid 48")
        assert bus.alert(event="changed")["ack"]["note"] == "[b]t7"
        await press(["x", "n"], "was not cleared")
        await press(["x", "y", "enter"], "No open faults")


def test_evidence_has_serials_versions_logs_counters_and_history(cluster, bus, nvml):
    start(cluster, bus, nvml)
    cluster.root("n").log(xid(119), xid(79, bus=0x28))
    bus.alert(code="xid-79")
    cluster.railwatch("faults", "clear", "n", "xid-119")
    cluster.railwatch("maintenance", "start", "n")
    assert cluster.railwatch("evidence", "n", "-o", "e.tar.gz").returncode == 0
    with tarfile.open(cluster.folder / "e.tar.gz") as archive:
        files = {Path(member.name).name: archive.extractfile(member).read().decode() for member in archive}
    assert all(words in files["summary.txt"] for words in ("165000001", "580.65.06", "fell off", "GSP"))
    assert "90" in json.loads(files["node.json"])["devices"][0]["gaps"]["ecc_corrected_lifetime"]["detail"]
    assert [past["code"] for past in json.loads(files["history.json"])] == ["xid-119"]
    assert xid(79, bus=0x28) in files["kernel.log"]
    assert (cluster.folder / "e.tar.gz").stat().st_mode & 0o777 == 0o600
    assert "File exists" in cluster.railwatch("evidence", "n", "-o", "e.tar.gz").stderr


def test_a_job_holds_a_uce_through_the_agents_crash_and_a_second_one_drains(cluster, bus, dcmi):
    windows = {"report_window_s": 60, "complete_window_s": 60}
    dcmi.set(1, pid=os.getpid())
    agent = start(cluster, bus, dcmi, faults=windows)
    socket_option = ("--socket", cluster.folder / "n/jobs.sock")
    (cluster.folder / "hccl.json").write_text(
        '{"server_list": [{"device": [{"device_id": "1", "rank_id": "9"}]}]}'
    )
    _, job = cluster.json("job", "register", "j7", "--rank-table", "hccl.json", *socket_option)
    assert job["devices"] == ["npu1"]
    dcmi.set(1, health=2, code=0x80C98009, other_code=0x80E01801)
    held = bus.alert(code=UCE)
    assert (held["state"], held["drain"], held["vendor_level"]) == ("held", False, "RestartBusiness")
    assert (
        "j7 is recovering" in cluster.railwatch("job", "report", "j7", "--rank", "9", *socket_option).stdout
    )
    bus.alert(code=UCE, event="changed")

    agent.kill()
    # Its last statuses may still be on their way, and would pass for the next agent's. The will follows them.
    until(lambda: b'"lost"' in bus.on("nodes/n/presence")[-1].payload, what="the agent's will")
    bus.messages.clear()
    start(cluster, bus, dcmi, faults=windows)
    (fault,) = cluster.json("job", "done", *socket_option, environment={"SLURM_JOB_ID": "j7"})[1]["faults"]
    assert (fault["first_seen"], fault["hold"]["reason"]) == (held["first_seen"], "job j7 has recovered")
    dcmi.set(1, code=0, health=0)
    bus.alert(code=UCE, event="cleared")
    assert not bus.alerts(drain=True)
    dcmi.set(1, code=0x80E01801, other_code=0, health=2)
    assert bus.alert(code=UCE, drain=True)["action"] == "repair"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be two other users")
def test_the_kernel_says_who_is_calling(cluster, bus, dcmi):
    python = needs.program("python3", path="/usr/bin")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "job_client.py").write_text(Path(job_client.__file__).read_text())

        def as_user(uid, call):
            code = f"from job_client import Job; print(Job('j', 'jobs.sock').{call}['devices'])"
            done = subprocess.run([python, "-c", code], user=uid, cwd=folder, capture_output=True, text=True)
            return (done.stdout or done.stderr).splitlines()[-1]

        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=60001) as training:
            dcmi.set(4, pid=training.pid)
            start(cluster, bus, dcmi, agent={"job_socket": f"{folder}/jobs.sock"})
            assert as_user(60002, "register([4])").endswith("npu4 is in use by another user")
            assert as_user(60002, "register([4], uid=60001)").endswith(
                "only root may register a job for another user"
            )
            assert (
                as_user(60001, "register()")
                == as_user(60001, "report()")
                == as_user(0, "done()")
                == "['npu4']"
            )
            assert as_user(60002, "report()").endswith("belongs to another user")


def test_the_job_socket_answers_nonsense_with_an_error(cluster, bus, dcmi):
    start(cluster, bus, dcmi)
    folder = os.open(cluster.folder / "n", os.O_PATH)
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answers:
        connection.connect(f"/proc/self/fd/{folder}/jobs.sock")
        for line in (
            b"\xff{",
            b"[" * 5000,
            b'{"operation": "rm"}',
            b'{"operation": "end", "job": "\\u001b"}',
            b"x" * 70_000,
        ):
            connection.sendall(line + b"\n")
            assert json.loads(answers.readline())["error"].isprintable()
    os.close(folder)


def test_a_demo_keeps_out_of_a_real_cluster(cluster, bus, nvml):
    start(cluster, bus, nvml)
    done = cluster.railwatch("demo", "--nodes", "2", "--headless", "--broker", cluster.url)
    assert (done.returncode, "has real nodes" in done.stderr, bus.on("nodes/node1/presence")) == (2, True, [])


@pytest.mark.hosts
@pytest.mark.waits
def test_a_dead_nodes_evidence_comes_from_what_was_kept(cluster, bus, nvml):
    cluster.monitor()
    agent = start(cluster, bus, nvml)
    cluster.root("n").log(xid(119), xid(79, bus=0x28))
    until(lambda: any(len(json.loads(each.payload)["faults"]) == 2 for each in bus.on("incidents")))
    cluster.railwatch("faults", "clear", "n", "xid-119")
    bus.alert(code="xid-119", event="cleared")
    agent.kill()
    answer = cluster.json("evidence", "n", "-o", "e.tar.gz")[1]
    with tarfile.open(cluster.folder / "e.tar.gz") as archive:
        files = {Path(each.name).name: archive.extractfile(each).read().decode() for each in archive}
    assert not answer["from_node"] and answer["reported"] in files["summary.txt"]
    assert files["summary.txt"].startswith("NOT FROM THE NODE")
    assert all(words in files["summary.txt"] for words in ("165000001", "580.65.06", xid(79, bus=0x28)))
    assert [each["code"] for each in json.loads(files["history.json"])] == ["xid-119"]
    assert "(xid-119, serial 165000000); cleared by" in files["timeline.txt"]
    assert json.loads(files["node.json"])["health"] == "unknown"
