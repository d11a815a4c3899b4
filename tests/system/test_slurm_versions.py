"""What Railwatch reads from Slurm and asks of it, against real 22.05 and 24.11 with four slurmd."""

import asyncio
import contextlib
import shlex
import time

import pytest

from railwatch.config import Config, SlurmConfig
from railwatch.errors import RailwatchError
from railwatch.schedulers import drains, reservations
from railwatch.schedulers import slurm as commands
from railwatch.schedulers.self_drain import drain_within_limit
from railwatch.wire.acts import Actor
from railwatch.wire.faults import timestamp
from railwatch_monitor.history import HistoryDb
from railwatch_monitor.job_recorder import JobRecorder
from railwatch_tui.setup import prolog
from tests.support import needs
from tests.support.hosts import HUB, NODES
from tests.support.nodes import Watched, gpu, say
from tests.support.roots import xid
from tests.support.scheduling import monitor_of, recorded_jobs, xid_fault
from tests.support.slurm import Slurm
from tests.support.waiting import until

pytestmark = [pytest.mark.hosts, pytest.mark.waits]


@pytest.fixture(params=["22.05", "24.11"])
def start(request, cluster, hosts):
    """Gives the test's way to Slurm, and Railwatch's."""
    root = needs.new_slurm() if request.param == "24.11" else None

    def start(*settings):
        settings += ("RebootProgram=/bin/true", "SchedulerParameters=bf_interval=1,batch_sched_delay=0")
        slurm = Slurm(cluster, NODES, HUB, lambda words: hosts.inside("hub", *words), settings, root)
        for node in NODES:
            words = (slurm.program("slurmd"), "-D", "-N", node, "-d", slurm.program("slurmstepd"))
            slurm.daemons[node] = cluster.spawn(
                f"slurmd-{node}", *hosts.inside(node, *words), environment=slurm.environment
            )
        for name in ("sinfo", "squeue", "scontrol"):
            wrapper = slurm.conf.with_name(name)
            wrapper.write_text(
                f'#!/bin/sh\nexec {shlex.join(hosts.inside("hub", str(slurm.program(name))))} "$@"\n'
            )
            wrapper.chmod(0o755)
        until(lambda: {state for state, _ in slurm.nodes().values()} == {"idle"}, 60, "slurmd's start")
        ending.callback(end_jobs, slurm)
        slurm.config = SlurmConfig(
            enabled=True, bin_dir=slurm.conf.parent, conf=slurm.conf, most_probed_share=1
        )
        return slurm, commands.Slurm(slurm.config)

    with contextlib.ExitStack() as ending:
        yield start


def end_jobs(slurm):
    slurm.run("scancel", "--user=root")
    until(lambda: not slurm.run("squeue", "-h"), 60, "the jobs' end")


def submit(slurm, *options, script="/bin/sleep 200"):
    return slurm.run("sbatch", "--parsable", f"--wrap={script}", *options).strip()


def wait_for_running(slurm, count):
    until(
        lambda: len(slurm.run("squeue", "-h", "-t", "R", "-o", "%A").split()) == count, 60, "the jobs' start"
    )


async def test_names_and_reasons_stay_text_and_jobs_have_the_ids_that_squeue_shows(start):
    slurm, ours = start()
    assert await ours.jobs(NODES) == []
    het = submit(slurm, "-w", "h3", ":", "-w", "h4")
    wait_for_running(slurm, 2)
    # The cut at 100 bytes falls inside a character.
    name = f"a|\n{het}|{het}|root|p|h1|ghost|\n7|7|root|p|a0n[1-999999]|".ljust(99, "x") + "é|\n"
    plain = submit(slurm, "-w", "h1", "-J", name)
    array = submit(slurm, "-w", "h2", "--array=4-5")
    wait_for_running(slurm, 4)
    jobs = {each.job: each.nodes for each in await ours.jobs(NODES) if each.state == "running"}
    assert {job.shown_id: nodes for job, nodes in jobs.items()} == {
        plain: "h1",
        f"{array}_4": "h2",
        f"{het}+0": "h3",
        f"{het}+1": "h4",
    }
    assert {job.id for job in jobs} == set(slurm.run("squeue", "-h", "-t", "R", "-o", "%A").split())
    assert [job.name[:20] for job in jobs if job.id == plain] == [name.replace("\n", " ")[:20]]

    reason = "fan|\nh2|drained|idle+drain|Unknown|railwatch: x|\n" + "é" * 200
    slurm.run("scontrol", "update", "NodeName=h1", "State=DRAIN", f"Reason={reason}")
    nodes = await ours.nodes()
    assert [node.shown for node in nodes.values()] == ["draining", "allocated", "allocated", "allocated"]
    assert nodes["h1"].reason.startswith("fan| h2|") and abs(nodes["h1"].reason_unix_s - time.time()) < 600
    assert [node.reason_user for node in nodes.values()] == ["root", "", "", ""]
    without_users = await commands.Slurm(slurm.config, with_reason_users=False).nodes()
    assert without_users == nodes | {"h1": nodes["h1"]._replace(reason_user="")}


async def test_jobs_are_recorded_with_their_ends_though_slurm_keeps_no_accounts(start, tmp_path):
    slurm, ours = start()
    history = HistoryDb(tmp_path / "history.db", 90)
    recorder = JobRecorder(history, simulated=False)
    began_unix_s = time.time()

    async def recorded(count):
        until(lambda: not slurm.run("squeue", "-h", "-t", "CONFIGURING,COMPLETING"), 60, "the jobs' cleanup")
        recorder.take(await ours.jobs(NODES))
        jobs = await recorded_jobs(history)
        assert len(jobs) == count
        return {job.squeue_id or job.id: job for job in jobs}

    short = submit(slurm, "-w", "h1,h2", script="exit 3")
    array = submit(slurm, "-w", "h1", "--array=1-2", script="true")
    held = submit(slurm, "--hold")
    slurm.run("scancel", held)
    until(lambda: not slurm.run("squeue", "-h"), 60, "the short jobs' end")
    requeued = submit(slurm, "-w", "h3", "--requeue")
    doomed = submit(slurm, "-w", "h4", "--no-requeue")
    wait_for_running(slurm, 2)
    assert (await recorded(5))[doomed].ended is None
    slurm.run("scontrol", "requeue", requeued)
    slurm.run("scontrol", "update", "NodeName=h4", "State=DOWN", "Reason=test")
    jobs = await recorded(5)
    await history.close()
    assert {name: (job.nodes, job.state, bool(job.ended)) for name, job in jobs.items()} == {
        short: ("h[1-2]", "failed", True),
        f"{array}_1": ("h1", "completed", True),
        f"{array}_2": ("h1", "completed", True),
        requeued: ("h3", "requeued", False),
        doomed: ("h4", "node_fail", True),
    }
    assert timestamp(began_unix_s - 1) <= jobs[short].started <= jobs[short].ended <= timestamp(time.time())


async def test_a_drain_stays_ours_through_a_reboot_and_leaves_no_tag_behind(start):
    slurm, ours = start()
    faults = {name: xid_fault(name) for name in NODES}
    for name, reason in drains.plan(faults, await ours.nodes(), 1, "Slurm").due.items():
        await ours.drain(name, reason)
    assert "railwatch: xid-79 00" in slurm.run("sinfo", "-R")
    assert (await ours.nodes())["h1"].reason == "railwatch: xid-79 0000:18:00.0, Xid 79"

    await ours.resume("h2")
    await ours.undrain("h3")
    slurm.run("scontrol", "update", "NodeName=h4", "State=RESUME")
    nodes = await ours.nodes()
    assert nodes["h2"].reason == nodes["h3"].reason == ""
    assert nodes["h4"].has_stale_tag == ("24.11" in slurm.run("sinfo", "--version"))
    assert list(drains.plan(faults, nodes, 1, "Slurm").due) == ["h2", "h3", "h4"]

    until(lambda: "*" not in slurm.run("sinfo", "-ho", "%T"), 60, "their answer to the controller")
    slurm.run("scontrol", "reboot", "h1,h4")
    until(lambda: slurm.nodes()["h1"][0] == slurm.nodes()["h4"][0] == "reboot^", 60, "the reboot")
    nodes = await ours.nodes()
    assert (nodes["h1"].ours, nodes["h1"].can_resume, nodes["h4"].ours) == (True, False, False)

    slurm.run("scontrol", "update", "NodeName=h2", "Reason=railwatch: left over")
    await ours.remove_tag(["h2"])
    assert (await ours.nodes())["h2"].reason == ""


async def test_hooks_that_drain_at_once_end_exactly_at_the_limit(start):
    slurm, ours = start()
    all_have_read = asyncio.Barrier(len(NODES))

    class Racing(commands.Slurm):
        async def drain(self, node, reason):
            await all_have_read.wait()
            await super().drain(node, reason)

    outcomes = await asyncio.gather(
        *(drain_within_limit(Racing(slurm.config), xid_fault(n), 0.5) for n in NODES)
    )
    kept = [outcome.is_drained for outcome in outcomes]
    assert sum(kept) == 2
    assert list(slurm.drained()) == [node for node, is_kept in zip(NODES, kept, strict=True) if is_kept]
    # The hook and the monitor name a drain by this time.
    seen_unix_s = [node.reason_unix_s for node in (await ours.nodes()).values() if node.ours]
    assert [outcome.drained_unix_s for outcome in outcomes if outcome.is_drained] == seen_unix_s
    assert [not outcome.undone_because for outcome in outcomes] == kept


async def test_a_reservation_leaves_out_only_the_nodes_that_are_booked_or_planned(start, tmp_path):
    slurm, ours = start()
    drainer = monitor_of(tmp_path, Config(slurm=slurm.config), ours).drainer

    def book(name, node, start):
        words = (
            f"ReservationName={name}",
            f"Nodes={node}",
            f"StartTime={start}",
            "Duration=10",
            "Users=root",
        )
        slurm.run("scontrol", "create", *words)

    async def reserved():
        return [each.nodes for each in await ours.reservations() if each.run_id]

    book("soon", "h1", "now+2minutes")
    book("later", "h2", "now+1hours")
    with pytest.raises(RailwatchError, match="overlaps"):
        await ours.reserve("r", ["h1", "h2"])
    refused = await drainer.reserver.reserve("r", ["h1", "h2", "h3"])
    assert list(refused) == ["h1"] and "reservation soon" in refused["h1"]
    await drainer.reserver.prolong("r")
    assert await reserved() == [["h2", "h3"]]
    book("next", "h3", f"now+{reservations.RESERVED_S + 5}seconds")
    await drainer.reserver.prolong("r")
    assert await reserved() == [["h2"]]
    await drainer.reserver.unreserve("r")
    assert await reserved() == []

    for name in ("soon", "later", "next"):
        slurm.run("scontrol", "delete", f"ReservationName={name}")
    submit(slurm, "-w", "h1", "--time=10")
    wait_for_running(slurm, 1)
    submit(slurm, "-N4", "--time=10")
    until(lambda: slurm.nodes()["h2"][0] == "planned", 60, "backfill's plan")
    assert "planned" in (await drainer.reserver.reserve("r", ["h2"]))["h2"]
    admitted = reservations.admit(
        ["h2"], await ours.nodes(), [], 1, time.time(), "Slurm", may_use_planned=True
    )
    await ours.reserve("r", admitted.to_reserve)
    assert await reserved() == [["h2"]]


@pytest.mark.parametrize("flags", ["Serial", "Alloc", "Alloc,DeferBatch"])
async def test_doctor_warns_just_when_a_job_starts_ahead_of_its_second_nodes_prolog(start, tmp_path, flags):
    script, started, held = tmp_path / "prolog.sh", tmp_path / "started", tmp_path / "held"
    is_deferred = flags == "Alloc,DeferBatch"
    # On h2 it fails, once the job has started or has had time to. Only a deferred job uses up that time.
    waiting = f"/bin/sh -c 'until [ -e {started} ]; do /bin/sleep 0.1; done'"
    patience = f"/usr/bin/timeout {5 if is_deferred else 40} {waiting}"
    script.write_text(f'#!/bin/sh\n[ "$SLURMD_NODENAME" != h2 ] || {{ {patience} || : > {held}; exit 1; }}\n')
    script.chmod(0o755)
    slurm, _ = start(f"Prolog={script}", f"PrologFlags={flags}")
    submit(slurm, "-w", "h[1-2]", script=f"/usr/bin/touch {started}")
    until(lambda: started.exists() or slurm.drained(), 60, "the job's start or the prolog's failure")
    until(lambda: not slurm.run("squeue", "-h", "-t", "R,CF,CG"), 60, "the job's end")
    (remark,) = await prolog.examine(slurm.config)
    expected = (False, "ok") if is_deferred else (True, "warning")
    # Once the prolog has failed, Slurm may launch even a deferred script, just before it requeues the job.
    assert (not held.exists(), remark.grade) == expected


async def test_a_busy_node_that_waits_to_reboot_or_power_down_is_drained(start):
    slurm, ours = start("SuspendProgram=/bin/true", "ResumeProgram=/bin/true", "SuspendTime=3600")
    job = submit(slurm, "-w", "h[1-2]")
    wait_for_running(slurm, 1)
    slurm.run("scontrol", "reboot", "h1")
    slurm.run("scontrol", "update", "NodeName=h2", "State=POWER_DOWN")
    nodes = await ours.nodes()
    assert (nodes["h1"].shown, nodes["h2"].shown) == ("allocated@", "allocated!")
    due = drains.plan({name: xid_fault(name) for name in ("h1", "h2")}, nodes, 1, "Slurm").due
    assert list(due) == ["h1", "h2"]
    await ours.drain("h1", due["h1"])
    slurm.run("scancel", job)
    until(lambda: slurm.nodes()["h1"][0] == "reboot^", 60, "the reboot")
    assert (await ours.nodes())["h1"].ours


async def test_a_node_that_has_returned_once_is_drained_when_it_dies(start):
    slurm, ours = start("SlurmdTimeout=6")
    await ours.drain("h1", "railwatch: xid-79")
    await ours.resume("h1")
    until(lambda: "*" not in slurm.run("sinfo", "-ho", "%T"), 60, "its answer to the controller")
    slurm.daemons["h1"].kill()
    until(lambda: slurm.nodes()["h1"][0] == "down", 90, "Slurm's setting it down")
    nodes = await ours.nodes()
    assert list(drains.plan({"h1": xid_fault("h1")}, nodes, 1, "Slurm").due) == ["h1"], nodes["h1"]


async def test_an_operator_drains_and_returns_nodes_through_the_monitor(start, tmp_path):
    slurm, ours = start()
    monitor = monitor_of(tmp_path, Config(slurm=slurm.config), ours)
    manual = monitor.manual_drains
    busy, broken, down, absent = NODES
    by = Actor("op1")
    monitor._fleet.set_connected(True)
    for name in NODES:
        agent = Watched(name=name).sample(gpu(0))
        if name == broken:
            agent.log(xid(79))
        say(monitor._fleet, name, "status", agent.status())
    submit(slurm, f"--nodelist={busy}")
    wait_for_running(slurm, 1)

    assert await manual.drain([busy, broken], "bad 'fan' | State=RESUME " + "é" * 200, by) == {}
    reason = slurm.drained()[busy]
    assert reason.startswith("bad fan State=RESUME é") and reason.endswith("é (op1)")
    assert [slurm.nodes()[name][0] for name in (busy, broken)] == ["draining", "drained"]
    slurm.run("scontrol", "update", f"NodeName={down}", "State=DOWN", "Reason=rebooted by hand")
    slurm.run("scontrol", "update", f"NodeName={absent}", "State=DRAIN", "Reason=no power")
    slurm.run("scontrol", "update", f"NodeName={absent}", "State=NoResp")

    refused = await manual.resume(list(NODES), "fixed", by)
    assert refused == {
        broken: "the fault xid-79 is still active",
        absent: "it is drained* in Slurm, and cannot run a job",
    }
    assert set(slurm.drained()) == {broken, absent}
    assert slurm.nodes()[down][0] == "idle"
    wait_for_running(slurm, 1)
    await monitor.drainer.poll()
    records = [act.record for act in monitor.acts.queue.pending if act.record.node == busy]
    assert [(each.kind, each.by) for each in records] == [("drain", "op1"), ("return", "op1")]

    # Slurm refuses to resume a node that lacks memory or a GPU, but takes that update's reason first.
    assert await manual.drain([down], "+=[a] https://t/?id=5&b", by) == {}
    assert slurm.drained()[down] == "+=[a] https://t/?id=5&b (op1)"
    conf = slurm.conf.read_text().replace("SlurmdParameters=config_overrides\n", "")
    slurm.conf.write_text(conf.replace(f"NodeName={down} ", f"NodeName={down} RealMemory=99999999 "))
    slurm.run("scontrol", "reconfigure")
    until(lambda: slurm.nodes()[down][0] == "inval", 60, "the node's registration")
    before = slurm.nodes()[down]
    assert await manual.resume([down], "", by) == {down: "it is inval in Slurm, and cannot run a job"}
    assert slurm.nodes()[down] == before
    await monitor.close()


async def test_a_jobs_output_files_are_found_by_the_names_that_slurm_gave_them(start):
    slurm, ours = start()
    folder = slurm.conf.parent
    submit(slurm, "-w", "h1", script="true")
    submit(slurm, "-w", "h2", "-J", "a b", "-o", "%x-%u-%4j.out", "-e", f"{folder}/%j.err", script="true")
    submit(slurm, "-w", "h3", "--array=3", script="true")
    submit(slurm, "-w", "h4", "--array=5", "-o", "%A-%a.out", script="true")
    until(lambda: not slurm.run("squeue", "-h"), 60, "the jobs' end")
    outputs = await ours.outputs([each.job for each in await ours.jobs(NODES)])
    written = {str(path) for path in folder.iterdir() if path.suffix in (".out", ".err")}
    assert len(written) == 5 and {path for own in outputs.values() for path in own} == written
