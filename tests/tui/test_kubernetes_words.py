"""The live view and the commands name the scheduler that the monitor uses, and no other."""

import re

import pytest
import typer
from typer.testing import CliRunner

from railwatch.config import Config, SlurmConfig
from railwatch.errors import RailwatchError
from railwatch.fleet.annotations import Annotations
from railwatch.fleet.fleet import Fleet
from railwatch.fleet.node import Contact, Node
from railwatch.fleet.snapshot import Snapshot
from railwatch.rpc import monitor_client
from railwatch.v1 import control_pb2, fleet_pb2
from railwatch.wire import meanings
from railwatch_tui.cli import schedulers
from railwatch_tui.commands import doctor, drains, faults, status
from railwatch_tui.setup import advice
from railwatch_tui.setup.doctor import of_agent
from railwatch_tui.text.schedulers import terms_of
from railwatch_tui.views import jobs, topology
from railwatch_tui.views.help import help_lines
from railwatch_tui.views.repair_steps import Progress, next_key
from tests.support.nodes import TOPICS, say
from tests.support.roots import xid
from tests.support.tui import machine

OF_SLURM = re.compile("slurm|scontrol|salloc", re.IGNORECASE)
STANDING = fleet_pb2.Standing(
    has_slurm=True,
    scheduler="Kubernetes",
    nodes=[
        {"name": "node3", "out": "drained in Kubernetes: railwatch: xid-79", "drain": "drained for xid-79"},
        {"name": "node4", "out": "cordoned in Kubernetes"},
        {"name": "node5", "out": "drained in Kubernetes: bad fan"},
    ],
    nodes_by_state={"idle": "node1", "allocated": "node2", "drained": "node[3,5]", "cordoned": "node4"},
)
# The keys that lead to each screen from the one before, and words that it must have.
TOUR = (
    ("", "k8s    drained for xid-79"),
    ("enter", "K8s "),
    ("escape 2", "k8s "),
    ("6", "KUBERNETES"),
    ("G D x enter", "Drain node1 in Kubernetes?"),
    ("n up up", "`kubectl uncordon node4`"),
    ("down R enter", "A cordon is never undone"),
)


async def test_no_view_or_dialog_names_slurm(open_tui):
    async with open_tui((120, 32)) as tui:
        tui.viewer.fleet.receive(TOPICS.standing, STANDING.SerializeToString(), False, 0)
        tui.app._tick()
        for keys, words in TOUR:
            await tui.press(*keys.split())
            await tui.shows(words)
            assert not OF_SLURM.search(tui.text), tui.text


@pytest.mark.parametrize("monitor_silent", [False, True])
def test_no_advice_names_slurm(monitor_silent):
    snapshot = Snapshot(names=("node1",), scheduler="Kubernetes", monitor_silent=monitor_silent)
    no_jobs = str(jobs._no_jobs(snapshot, 200))
    caveats = status.caveats(Config(), snapshot, [Node("node1")], True)
    assert "Kubernetes" in no_jobs
    for said in (no_jobs, caveats, topology._no_topology(snapshot), help_lines([], False, 200)):
        assert not OF_SLURM.search(str(said))


def test_status_and_a_fault_name_kubernetes(monkeypatch, capsys):
    fleet = Fleet(TOPICS)
    say(fleet, "node3", "status", machine("node3").log(xid(79)).status())
    fleet.receive(TOPICS.standing, STANDING.SerializeToString(), True, 0)
    snapshot = fleet.snapshot(0, 0)
    node = snapshot.node("node3")
    monkeypatch.setattr(status, "look", lambda *_: (snapshot, [node]))
    status.run(Config(), None, as_json=False)
    said = "\n".join([capsys.readouterr().out, *faults._of_one(node.faults[0], snapshot)])
    assert "1 out of service in Kubernetes" in said and "k8s       drained for xid-79" in said
    assert not OF_SLURM.search(said)


@pytest.mark.parametrize(
    ("fields", "name"),
    [({}, ""), ({"has_slurm": True}, "Slurm"), ({"has_slurm": True, "scheduler": "Flux"}, "Flux")],
)
def test_the_scheduler_of_an_older_or_a_newer_monitor(fields, name):
    assert meanings.scheduler(fleet_pb2.Standing(**fields)) == name
    assert terms_of(name).name == (name or "the scheduler")


def test_a_schedulers_name_is_cleaned():
    name = meanings.scheduler(fleet_pb2.Standing(has_slurm=True, scheduler="\x1b[2J\n" + "x" * 999))
    assert name.isprintable() and len(name) < 30


@pytest.mark.parametrize(
    ("state", "hint"), [("drained", "check n1"), ("cordoned", None), ("upgrading", None), ("leaving", None)]
)
def test_the_footer_leads_to_a_return_only_where_railwatch_can_make_one(state, hint):
    notes = Annotations(out=f"{state} in Kubernetes", scheduler_state=state)
    node = Node("n1", Contact.LIVE, machine("n1").status(), annotations=notes)
    key = next_key(node, Snapshot(scheduler="Kubernetes"), Progress())
    assert (key and key.hint) == hint


@pytest.mark.parametrize(("scheduler", "examined"), [("Kubernetes", False), ("Slurm", True), ("", True)])
def test_doctor_examines_the_prolog_only_under_slurm(scheduler, examined):
    config = Config(slurm=SlurmConfig(enabled=True))
    assert doctor._uses_slurm(config, Snapshot(scheduler=scheduler)) == examined


def test_the_kubernetes_commands_have_their_own_help():
    commands = typer.main.get_command(schedulers.kubernetes).commands
    assert list(commands) == ["drains", "drain", "return"]
    said = "".join(CliRunner().invoke(schedulers.kubernetes, [name, "--help"]).stdout for name in commands)
    assert "railwatch/drained:NoSchedule" in said and "kubernetes.drain" in said
    assert not OF_SLURM.search(said)


def test_drains_names_the_key_to_set_and_then_the_monitors_scheduler(monkeypatch, capsys):
    standing = fleet_pb2.Standing()

    async def answer(*_):
        return standing

    monkeypatch.setattr(monitor_client, "find", answer)
    monkeypatch.setattr(monitor_client, "history", answer)
    with pytest.raises(RailwatchError, match=r"using Kubernetes: set kubernetes\.enabled"):
        drains.show(Config(), terms_of("Kubernetes"), as_json=False)
    standing = fleet_pb2.Standing(has_slurm=True, scheduler="Kubernetes", cannot_use_slurm=True)
    assert drains.show(Config(), terms_of("Slurm"), as_json=False) == 2
    assert "cannot use Kubernetes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("scheduler", "said", "unsaid"),
    [
        ("Kubernetes", "kubectl", "systemctl|journalctl|/etc/|its current unit"),
        ("Slurm", "systemctl", "kubectl"),
    ],
)
async def test_doctors_advice_fits_how_the_services_were_installed(scheduler, said, unsaid):
    snapshot = Snapshot(scheduler=scheduler, monitor_silent=True)
    own = advice.for_scheduler(scheduler)
    answer = control_pb2.ExamineResponse(lldp_trouble="no lldpcli", libraries={"torch": "not installed"})
    (of_monitor,) = [remark async for remark in doctor._of_monitor(Config(), snapshot, False, own)]
    remarks = [
        of_monitor,
        *of_agent(answer, 0, 0, own),
        *dict(doctor._of_contact(snapshot, ["n1"], own)).values(),
    ]
    assert said in of_monitor.fix
    assert not re.search(unsaid, " ".join(remark.fix for remark in remarks))
