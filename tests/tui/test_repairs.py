"""The repair's keys: which comes next, what each names before it acts, and who may press them."""

import pytest
from msgspec.structs import replace

from railwatch import config
from railwatch.config import Config, TlsConfig
from railwatch.errors import RailwatchError
from railwatch.faults.model import Clearing, Notice
from railwatch.fleet.annotations import Annotations, ScheduledJob
from railwatch.fleet.node import Contact, Node, read_faults
from railwatch.fleet.snapshot import Snapshot
from railwatch.v1 import check_pb2, fleet_pb2
from railwatch.wire.faults import notice_message
from railwatch_tui.commands import drains
from railwatch_tui.controls import access
from railwatch_tui.controls.fault_actions import duration_and_note
from railwatch_tui.controls.repair_guide import RepairGuide
from railwatch_tui.controls.repairs import Repairs
from railwatch_tui.views import keys
from railwatch_tui.views.page import Destination
from railwatch_tui.views.repair_steps import Checked, Progress, next_key, with_partners
from tests.support.nodes import Watched, gpu
from tests.support.roots import xid

JOB = ScheduledJob("7", "[b]llama", "ana")


def node_of(name="n1", broken=False, out=False, job=False, maintenance=False, contact=Contact.LIVE, **notes):
    agent = Watched(name=name).sample(gpu(0))
    if broken:
        agent.log(xid(79))
    status = agent.status()
    if maintenance:
        status.maintenance.CopyFrom(notice_message(Notice("ana", "", 4e9)))
    outage = f"drained in Slurm: {'bad fan' if out is True else out}" if out else ""
    notes = Annotations(jobs=(JOB,) if job else (), out=outage, **{"scheduler_state": "idle"} | notes)
    return Node(name, contact, status, read_faults(status, name), annotations=notes)


def snapshot_of(*nodes, **fields):
    by_name = {node.name: node for node in nodes}
    notable = {node.name: node for node in nodes if node.is_notable}
    return Snapshot(names=tuple(by_name), nodes=by_name, notable=notable, **{"scheduler": "Slurm"} | fields)


def check(identity="new", **targets):
    """It is running, unless it has results."""
    live = check_pb2.LiveCheck(groups=["n1", "n2"], targets=targets, outcome="ended" if targets else "")
    return fleet_pb2.Run(id=identity, title="quick", check=live)


SAVED = Progress(has_evidence=True)
WORKED = Progress(is_worked_on=True)
PASSED = Progress(checked=Checked("quick", "passed", node_of()))
NO_STATE = {"scheduler_state": ""}


@pytest.mark.parametrize(
    ("node", "fleet", "progress", "expected"),
    [
        ({}, {}, Progress(), None),
        ({"broken": True}, {}, Progress(), "D drain n1"),
        ({"broken": True, **NO_STATE}, {}, Progress(), "E save"),
        ({"broken": True, "out": True, "unreachable": True}, {}, Progress(), "D drain n1"),
        ({"broken": True, "out": True}, {}, Progress(), "E save"),
        ({"broken": True, "out": True, "job": True}, {}, SAVED, " wait for the job"),
        ({"broken": True, "out": True}, {}, SAVED, "M start"),
        ({"broken": True, "out": True, "maintenance": True}, {}, SAVED, "M after the repair"),
        ({"broken": True, "out": True, "maintenance": True}, {"simulated": True}, SAVED, "B reboot"),
        ({"contact": Contact.LOST}, {"simulated": True}, Progress(), "B repair"),
        ({"contact": Contact.LOST}, {}, Progress(), None),
        ({"out": True, "contact": Contact.STOPPED}, {}, WORKED, " wait for n1 to report"),
        ({"broken": True, "out": True}, {}, WORKED, "M n1 still has xid-79"),
        ({"out": True}, {}, WORKED, "c check"),
        (NO_STATE, {"scheduler": ""}, WORKED, "c check"),
        ({"out": True}, {"runs": (check(),)}, PASSED, " wait for the check"),
        ({"out": True, "name": "n3"}, {"runs": (check(),)}, WORKED, "c check"),
        ({"out": True}, {}, PASSED, "R return n1"),
    ],
)
def test_the_next_key(node, fleet, progress, expected):
    node = node_of(**node)
    key = next_key(node, snapshot_of(node, **fleet), progress)
    assert key is None if expected is None else f"{key.label} {key.hint}".startswith(expected)


def test_a_repaired_node_is_checked_with_two_that_are_healthy_and_idle():
    nodes = [node_of(out=True), node_of("n2", job=True), node_of("n3", broken=True)]
    nodes += [node_of(f"n{number}") for number in (4, 5, 6)]
    assert with_partners("n1", snapshot_of(*nodes)) == ["n1", "n4", "n5"]


def test_a_duration_may_be_left_out_but_not_mistyped():
    assert duration_and_note("4h RMA 8812", "24h") == (4 * 3600, "RMA 8812")
    assert duration_and_note("RMA 8812", "24h") == (24 * 3600, "RMA 8812")
    with pytest.raises(RailwatchError):
        duration_and_note("4x RMA", "24h")


class Cursor:
    """A page, as far as a repair sees it."""

    def __init__(self, *names, target=None, marked=(), fault=None):
        self.marked = set(marked)
        self.selected_nodes = lambda: marked or names
        self.selected_node = lambda: names[0] if names else None
        self.target = lambda: target
        self.fault = lambda: fault


class Operator:
    """A prompt that keeps what it was asked."""

    def ask(self, question, handler, suggestion="", optional=False):
        self.answer = handler
        self.suggestion = suggestion

    def confirm(self, question, if_yes, message_if_no, details=()):
        self.question = question
        self.details = dict(details)
        self.lines = list(details)
        self._if_yes = if_yes

    def say_outcome(self, call, meanwhile):
        self._call = call

    async def agree(self):
        await self._if_yes()
        return await self._call


def repairs_on(*nodes, **fields):
    operator = Operator()
    operator.guide = RepairGuide()
    operator.guide.observe(snapshot_of(*nodes, **fields))
    return Repairs(Config(), operator, operator.guide), operator


def run_check(guide, nodes, **targets):
    guide.observe(snapshot_of(*nodes, runs=(check(),)))
    guide.observe(snapshot_of(*nodes, last_check=check(**targets)))


@pytest.fixture
def sent(monkeypatch):
    """The calls to the monitor, which refuses n3."""
    calls = []

    async def call(_, nodes, *words):
        calls.append((nodes, *words))
        return {name: "no" for name in nodes if name == "n3"}

    monkeypatch.setattr("railwatch.rpc.repairs.drain", call)
    monkeypatch.setattr("railwatch.rpc.repairs.return_to_service", call)
    return calls


async def test_a_drain_names_its_nodes_faults_and_jobs_and_reports_a_refusal(sent):
    nodes = node_of(broken=True, job=True), node_of("n2", out=True), node_of("n3")
    repairs, operator = repairs_on(*nodes)
    repairs.drain(Cursor("n1", "n2", "n3"))
    await operator.answer("ticket 7")
    assert (operator.question, operator.details["Nodes"], sent) == ("Drain 2 nodes in Slurm?", "n[1,3]", [])
    assert operator.details["Jobs"] == str(JOB) and "Xid 79" in operator.details["Faults"]
    assert await operator.agree() == "n3: not drained: no. n1: drained."
    assert sent == [(["n1", "n3"], "ticket 7")]


async def test_a_drain_shows_the_reason_as_stored_and_warns_of_marks_and_healthy_nodes():
    repairs, operator = repairs_on(node_of(broken=True), node_of("n2"))
    page = Cursor("n1", marked=["n2"])
    assert operator.guide.next_key(page) is None
    repairs.drain(page)
    with pytest.raises(RailwatchError, match="cannot begin"):
        await operator.answer("railwatch:")
    await operator.answer("'see' | https://t/?id=5&a=[b]")
    assert operator.question == "Drain the marked n2 in Slurm?"
    assert operator.details["Caution"] == "No fault on n2 calls for a drain."
    assert operator.details["Reason"] == "see https://t/?id=5&a=[b]"


async def test_a_node_that_is_down_only_for_not_responding_can_be_drained(sent):
    repairs, operator = repairs_on(node_of(broken=True, out="Not responding", unreachable=True))
    repairs.drain(Cursor("n1"))
    await operator.answer("xid")
    assert await operator.agree() == "n1: drained."


async def test_after_its_check_a_node_returns_from_a_partner_but_not_from_another_drained_node(sent):
    nodes = node_of(out=True), node_of("n2"), node_of("n4", out=True, contact=Contact.SILENT)
    repairs, operator = repairs_on(*nodes, last_check=check("old", passed="n1"))
    guide = operator.guide
    repairs.return_to_service(Cursor("n1"))
    await operator.answer("")
    assert "no check" in operator.details["Check"]
    assert guide.to_check(Cursor("n1")) == ["n1", "n2"]
    assert guide.next_key(Cursor("n2")) is None
    run_check(guide, nodes, passed="n[1-2]")
    with pytest.raises(RailwatchError, match="n4: not returned to service: the node's health is unknown"):
        repairs.return_to_service(Cursor("n4"))
    repairs.return_to_service(Cursor("n2"))
    await operator.answer("reseated")
    assert (operator.question, operator.details["Check"]) == ("Return n1 to service?", "n1: PASSED in quick.")
    assert await operator.agree() == "n1: returned to service."
    assert sent == [(["n1"], "reseated", {"n1": "drained in Slurm: bad fan"})]


def restarted():
    node = node_of(out=True)
    node.status.connection_id = "another"
    return node


@pytest.mark.parametrize(
    ("targets", "then", "expected"),
    [
        ({"passed": "n[1-2]"}, node_of(out=True), "R"),
        ({"passed": "n2", "incomplete": "n1"}, node_of(out=True), "c"),
        ({"passed": "n["}, node_of(out=True), "c"),
        ({"passed": "n1"}, node_of(out=True, broken=True), "c"),
        ({"passed": "n1"}, node_of(out=True, maintenance=True), "c"),
        ({"passed": "n1"}, restarted(), "c"),
        ({"passed": "n1"}, node_of(), "c"),
    ],
)
def test_a_pass_counts_until_something_happens_to_the_node(targets, then, expected):
    guide = RepairGuide()
    run_check(guide, [node_of(out=True)], **targets)
    guide.observe(snapshot_of(then))
    guide.observe(snapshot_of(node_of(out=True), last_check=check("of others", passed="n9")))
    assert guide.next_key(Cursor("n1")).label == expected


async def test_a_return_of_many_shows_every_reason_each_result_and_who_stays_out(sent):
    nodes = [node_of(f"n{number}", out=f"reason {number}") for number in (1, 2, 4, 5, 6)]
    nodes.append(node_of("n7", out=True, maintenance=True))
    repairs, operator = repairs_on(*nodes)
    run_check(operator.guide, nodes, passed="n[2,4-6]", suspect="n1")
    repairs.return_to_service(Cursor(marked=[node.name for node in nodes]))
    await operator.answer("")
    assert operator.question == "Return 5 marked nodes to service?"
    assert ("In Slurm", "n6: drained in Slurm: reason 6") in operator.lines
    assert operator.details["Check"] == "n1: SUSPECT in quick. n[2,4-6]: PASSED in quick."
    assert operator.details["Left out"] == "n7: not returned to service: the node is in maintenance."


async def test_maintenance_on_many_keeps_one_that_someone_has_started():
    repairs, operator = repairs_on(node_of(), node_of("n2", maintenance=True))
    repairs.maintenance(Cursor("n1", "n2"))
    await operator.answer("1h")
    assert operator.question == "Start maintenance on n1?"
    repairs.maintenance(Cursor("n2"))
    assert (operator.question, operator.details["Set by"]) == ("End maintenance on n2?", "ana")


def test_the_clear_key_takes_the_fault_that_the_footer_names():
    node = node_of(broken=True, out=True)
    fault = replace(node.own_faults[0], clearing=Clearing.OPERATOR)
    node.own_faults = (fault,)
    guide = RepairGuide()
    guide.observe(snapshot_of(node))
    guide.note_step(["n1"])[0].is_worked_on = True
    assert (guide.next_key(Cursor()).label, guide.to_clear(Cursor())) == ("x", fault)
    on_another = Cursor("n1", fault=replace(fault, id="another"))
    assert (guide.next_key(on_another), guide.to_clear(on_another).id) == (None, "another")


@pytest.mark.parametrize(
    ("step", "names", "fleet", "refusal"),
    [
        ("return_to_service", ["n1"], {}, "xid-79 is still active"),
        ("return_to_service", ["n1"], {"runs": (check(),)}, "check is still running"),
        ("return_to_service", ["n3"], {}, "no Slurm state for n3"),
        ("return_to_service", ["n2"], {}, "Nothing to return"),
        ("drain", ["n1"], {}, "already drained in Slurm: bad fan"),
        ("drain", ["n2"], {"scheduler": ""}, "no scheduler"),
        ("drain", ["n2"], {"monitor_silent": True}, "monitor is down"),
        ("maintenance", ["_fleet"], {}, "cursor on a node"),
        ("evidence", ["n1", "n2"], {}, "one node at a time"),
        ("reboot", ["n1"], {}, "only in a demo"),
    ],
)
def test_a_step_that_cannot_be_taken_says_why(step, names, fleet, refusal):
    repairs, _ = repairs_on(node_of(broken=True, out=True), node_of("n2"), node_of("n3", **NO_STATE), **fleet)
    with pytest.raises(RailwatchError, match=refusal):
        getattr(repairs, step)(Cursor(*names))


def test_the_demo_repairs_the_link_under_the_cursor():
    repairs, operator = repairs_on(node_of(), simulated=True)
    repairs.reboot(Cursor(target=Destination("", link="leaf1:33 to spine1:5")))
    assert operator.question == "Repair the simulated leaf1:33 to spine1:5?"


def test_the_command_asks_before_it_acts_on_several_nodes(sent, capsys):
    with pytest.raises(RailwatchError, match="--yes"):
        drains.drain(Config(), "n[1-3]", "test", False, False)
    assert sent == []
    assert drains.drain(Config(), "n[1-3]", "test", True, False) == 1
    assert capsys.readouterr().out == "n[1-2]: drained.\nn3: not drained: no.\n"


def test_the_command_lists_the_reasons_that_a_return_of_many_would_erase(sent, capsys, monkeypatch):
    async def find(_):
        return fleet_pb2.Standing(nodes=[{"name": "n2", "out": "down in Slurm: bad PSU"}])

    monkeypatch.setattr("railwatch.rpc.monitor_client.find", find)
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda *_, **__: True)
    drains.return_to_service(Config(), "n[1-2]", "", False, False)
    assert capsys.readouterr().err == "n2: down in Slurm: bad PSU\n"
    assert sent == [(["n1", "n2"], "", {"n1": "", "n2": "down in Slurm: bad PSU"})]


def test_only_a_viewers_certificate_is_read_only(cluster):
    site = cluster.folder / "site"
    cluster.railwatch("init", "--nodes", "n1", "--broker-host", "127.0.0.1", "--dir", site)
    homes = {home: config.load(site / home / "railwatch.toml").tls for home in ("viewer", "operator")}
    assert {home: access.is_read_only(tls) for home, tls in homes.items()} == {
        "viewer": True,
        "operator": False,
    }
    assert not access.is_read_only(TlsConfig(cert=site))


async def test_a_viewer_is_told_why_each_key_is_disabled(open_tui, monkeypatch):
    monkeypatch.setattr(access, "is_read_only", lambda _: True)
    async with open_tui() as tui:
        await tui.press("2")
        await tui.shows("read-only", without=["a ack"])
        for key in keys.ACTING:
            tui.app._prompt.say("")
            await tui.press(key.label)
            assert (tui.app._prompt.message, tui.app._prompt.is_asking) == (access.READ_ONLY, False)
