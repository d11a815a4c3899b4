"""How the fabric leaves the monitor: its calls, its topic, /metrics and history."""

import asyncio
import contextlib
import functools
import sqlite3
import subprocess
import time
import types

import grpc
import pytest
from msgspec.structs import replace
from prometheus_client import generate_latest

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.fleet.fleet import MAX_MESSAGE_BYTES, Fleet
from railwatch.identity import mosquitto
from railwatch.links.report import FabricReport, LinkState
from railwatch.links.summary import summarize
from railwatch.links.sweep import Sweep
from railwatch.rpc import monitor_client
from railwatch.rpc.server import serving
from railwatch.topology.fabric import Fabric
from railwatch.topology.graph import Topology
from railwatch.util import names
from railwatch.v1 import fleet_pb2, monitor_pb2, monitor_pb2_grpc
from railwatch.wire.faults import timestamp
from railwatch.wire.history import FaultRecord
from railwatch.wire.links import read_summary, summary_message
from railwatch.wire.topics import Topics
from railwatch_monitor import event_writes, metrics, recorder, retained
from railwatch_monitor.history import HistoryDb
from railwatch_monitor.liveness import Liveness
from railwatch_monitor.recorder import FabricReadings
from railwatch_tui.text import history as history_text
from railwatch_tui.text.fabric import status_line
from tests.support import needs
from tests.support.fabric_reports import report_of, troubled
from tests.support.released import restore
from tests.support.scheduling import monitor_of
from tests.support.waiting import eventually

TOPICS = Topics("default")


@pytest.fixture(scope="module")
def large():
    """1,000 switches and 40,000 links, all faulty."""
    report = report_of(leaves=980, spines=20, hosts=21)
    report.links = [replace(link, state=LinkState.ERRORS, errors_per_min=9) for link in report.links]
    return report


@pytest.fixture
async def monitor(tmp_path):
    monitor = monitor_of(tmp_path)
    yield monitor
    await monitor.history.close()
    await monitor.outbox.close()


@contextlib.asynccontextmanager
async def served(monitor, monkeypatch, add=None):
    async def find(_):
        return fleet_pb2.Standing(grpc_socket=str(monitor.listener.socket_path))

    monkeypatch.setattr(monitor_client, "find", find)
    add = add or functools.partial(monitor_pb2_grpc.add_MonitorServiceServicer_to_server, monitor.service)
    saving = asyncio.create_task(monitor.outbox.persist())
    async with serving(add, monitor.listener):
        yield
    saving.cancel()


async def test_the_calls_carry_a_large_fabric_and_an_accept_is_recorded(monitor, monkeypatch, large):
    errors = {
        (guid, port): {"symbol_error": 2**40} for guid in range(2**63, 2**63 + 50) for port in range(64)
    }

    async def read_errors():
        return Sweep(Fabric(), errors, {}, frozenset({7}))

    async def accept(parts, by):
        return [f"{part} is gone" for part in parts]

    monkeypatch.setattr(monitor.fabric, "report", lambda: large)
    monkeypatch.setattr(monitor.fabric, "read_errors", read_errors)
    monkeypatch.setattr(monitor.fabric, "accept", accept)
    async with served(monitor, monkeypatch):
        assert await monitor_client.fabric(Config()) == large
        assert await monitor_client.link_errors(Config()) == (errors, {7})
        assert await monitor_client.accept_fabric(Config(), ["leaf1:41"]) == ["leaf1:41 is gone"]
        (action,) = (await monitor_client.history(Config(), [], 60)).actions
        assert "leaf1:41 is gone" in action.what and action.by == monitor_client.who_am_i()
        with pytest.raises(RailwatchError, match="no switch 'nowhere'"):
            await monitor_client.history(Config(), [], 60, "nowhere")


async def test_the_call_gives_one_switchs_links_if_asked(monitor, monkeypatch):
    monkeypatch.setattr(monitor.fabric, "report", troubled)
    async with served(monitor, monkeypatch):
        report = await monitor_client.fabric(Config(), part="spine1")
        assert [(link.a, link.b) for link in report.links] == [("leaf1", "spine1"), ("leaf2", "spine1")]
        with pytest.raises(RailwatchError, match="no switch or node 'nowhere'"):
            await monitor_client.fabric(Config(), part="nowhere")


async def test_a_monitor_without_the_calls_is_named_as_older(monitor, monkeypatch):
    async with served(monitor, monkeypatch, add=lambda _: None):
        with pytest.raises(RailwatchError, match="older Railwatch"):
            await monitor_client.fabric(Config())


async def test_a_viewer_may_only_get_the_fabric(monitor, monkeypatch):
    class Viewer:
        def peer(self):
            return "ipv4:127.0.0.1:1"

        def auth_context(self):
            return {"x509_common_name": [names.VIEWER.encode()]}

        async def abort(self, code, _):
            raise PermissionError(code)

    async with served(monitor, monkeypatch):
        assert (await monitor.service.GetFabric(monitor_pb2.GetFabricRequest(), Viewer())).json
        for name in ("AcceptFabric", "ReadLinkErrors"):
            with pytest.raises(PermissionError) as refused:
                await getattr(monitor.service, name)(getattr(monitor_pb2, f"{name}Request")(), Viewer())
            assert refused.value.args == (grpc.StatusCode.PERMISSION_DENIED,)


async def test_the_topics_are_sent_again_only_when_they_change(monitor, monkeypatch):
    monkeypatch.setattr(retained, "_EVERY_S", 0.001)
    own, viewer, sent, reports, passes = Fleet(TOPICS), Fleet(TOPICS), [], [FabricReport()], []

    async def publish(topic, payload, **_):
        sent.append(topic)
        viewer.receive(topic, payload, True, 0)

    def report():
        passes.append(None)
        return replace(reports[-1], age_s=len(passes))

    async def settled():
        before = len(passes)
        await eventually(lambda: len(passes) > before + 3)
        return sent.count(TOPICS.topology), sent.count(TOPICS.fabric)

    connection = types.SimpleNamespace(publish=publish)
    topics = retained.RetainedTopics(connection, own, monitor.evaluator, fleet_pb2.Standing, dict, report)
    keeping = asyncio.create_task(topics.keep())
    assert await settled() == (1, 1) and viewer.fabric is None
    reports.append(troubled())
    own.topology = Topology(other_nodes=("node9",))
    assert await settled() == (2, 2) and viewer.topology.nodes == ("node9",)
    summary = viewer.snapshot(0, 0).fabric
    assert [link.state for link in summary.worst] == ["down", "errors"] and summary.busiest[0].b == "spine2"
    assert (summary.switches[0].name, summary.switches[0].uplinks_lost) == ("leaf2", 0.5)
    reports.append(replace(reports[-1], is_stale=True))
    own.topology = Topology(other_nodes=("node9",))
    assert await settled() == (2, 3) and viewer.fabric.is_stale
    monkeypatch.setattr(retained, "summarize", lambda *_: {}["an internal error"])
    reports.append(troubled())
    assert await settled() == (2, 4) and viewer.fabric is None and not keeping.done()
    keeping.cancel()


def test_the_topic_is_bounded_and_its_text_and_numbers_are_not_trusted(large):
    payload = summary_message(summarize(large, 0)).SerializeToString()
    assert len(payload) < MAX_MESSAGE_BYTES // 8 and read_summary(payload).link_counts["errors"] == 40_180
    link = fleet_pb2.FabricSummary.Link(a="\x1b[2J", state="melted", load=float("nan"))
    summary = read_summary(fleet_pb2.FabricSummary(worst=[link] * 999).SerializeToString())
    worst = summary.worst[0]
    assert (len(summary.worst), worst.a, worst.state, worst.load) == (100, " [2J", "unknown", None)


def test_an_earlier_acl_gains_the_topic_once():
    acl = mosquitto.acl(TOPICS)
    earlier = acl.replace(f"topic write {TOPICS.fabric}\n", "")
    assert earlier != acl == mosquitto.acl_upgraded(earlier, TOPICS) == mosquitto.acl_upgraded(acl, TOPICS)


def scraped(report):
    return generate_latest(types.SimpleNamespace(collect=lambda: metrics.fabric_families(report))).decode()


def samples(report):
    return [line.removeprefix("railwatch_") for line in scraped(report).splitlines() if line[0] != "#"]


def test_metrics_are_bounded_and_have_nothing_that_is_unknown(large):
    assert {
        "fabric_sweep_success 1.0",
        'fabric_links{state="down"} 1.0',
        'switch_uplinks_lost_ratio{switch="leaf2",tier="0"} 0.5',
        'switch_errors_per_second{switch="leaf1",tier="0"} 2.0',
        'link_fault{a="leaf2",a_port="41",b="spine1",b_port="2",state="down"} 1.0',
    } <= set(samples(troubled()))
    assert sum(line.startswith("link_") for line in samples(large)) == 200
    assert samples(FabricReport()) == []
    assert [line for line in samples(replace(troubled(), is_stale=True)) if not line.endswith("} 0.0")] == [
        "fabric_sweep_success 0.0",
        "fabric_sweep_age_seconds 12.0",
        'fabric_links{state="unknown"} 8.0',
    ]


def test_promtool_takes_the_metrics_whatever_a_switch_is_named():
    report = troubled()
    report.switches[0].name = 'le"af\\\n1'
    subprocess.run(
        [needs.program("promtool"), "check", "metrics"], input=scraped(report), text=True, check=True
    )


async def test_errors_in_a_single_sweep_reach_history(monitor, monkeypatch):
    monkeypatch.setattr(recorder, "_LOOK_EVERY_S", 0.001)
    monkeypatch.setattr(recorder, "_SAMPLE_EVERY_S", 0.0005)
    quiet = report_of()
    reports = [quiet] * 20 + [troubled(), quiet]

    def report():
        return reports.pop() if reports else quiet

    running = asyncio.create_task(FabricReadings(monitor.history, report).run())
    await eventually(lambda: not reports)
    running.cancel()
    (link,) = (await monitor.history.query([], 60)).link_errors
    assert (link.periods, link.errors_per_min) == (1, 120)


async def test_a_version_1_history_keeps_its_rows_and_gains_the_fabric(tmp_path):
    def rows():
        with contextlib.closing(sqlite3.connect(tmp_path / "db")) as db:
            tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
            queries = dict.fromkeys(("records", "faults", "incidents"), "json")
            queries |= {"readings": "*", "reports": "*"}
            return {
                row
                for name in queries.keys() & tables
                for row in db.execute(f"SELECT {queries[name]} FROM {name}")
            }

    restore("monitor/history-1.sql", tmp_path / "db")
    before = rows()
    history = HistoryDb(tmp_path / "db", 36_500)
    readings = FabricReadings(history, FabricReport)
    for report in (troubled(), report_of(), replace(report_of(leaves=3), is_stale=True)):
        readings.sample(report)
    readings.record()
    readings.record()
    for device in ("leaf1:41 to spine1:1", "node1/mlx5_1:1 to leaf1:1", "leaf1", "leaf11:41 to spine1:9"):
        record = FaultRecord(
            "_fleet", device, device, "link-down", "warning", "", timestamp(9), False, [], None
        )
        event_writes.fault(history, record)

    whole = await history.query([], 60)
    assert [each.switch for each in whole.switches] == ["leaf2", "leaf1", "spine1", "spine2"]
    assert [(each.link, each.periods) for each in whole.link_errors] == [("node2/mlx5_1:1 to leaf1:2", 1)]
    assert [len((await history.query([node], 60)).link_errors) for node in ("node1", "node2")] == [0, 1]
    leaf = await history.query([], 60, "leaf1")
    assert len(leaf.faults) == 3 and leaf.link_errors == whole.link_errors
    (day,) = history_text.sections(leaf, True)["Readings by day"]
    assert day.text.endswith("mean uplink load 25%  max capacity lost 0%  max errors/min 120")
    assert "max capacity lost 50%" in history_text.sections(whole, True)["Switches"][0].text
    await history.close()
    assert before and before <= rows() and not history.refusal


@pytest.mark.parametrize("skew_s", [-3600, 3600])
async def test_a_sweeps_age_does_not_depend_on_the_viewers_clock(skew_s):
    fleet = Fleet(TOPICS)
    fleet.set_connected(True)

    async def publish(topic, payload, qos):
        fleet.receive(topic, payload, False, 50)
        raise ConnectionError

    with pytest.raises(ConnectionError):
        await Liveness(TOPICS.monitor, False).publish(types.SimpleNamespace(publish=publish))
    fleet.fabric = summarize(report_of(), time.time())
    line = status_line(fleet.snapshot(52, time.time() + skew_s))
    assert line.endswith(("swept 13 s ago", "swept 14 s ago"))
