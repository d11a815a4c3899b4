"""What the commands and views say of a node that pods share, and of those pods' jobs."""

import json
import sqlite3
import time

import pytest

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.faults.model import Health
from railwatch.fleet.fleet import Fleet
from railwatch.jobs.running import longest_period_s, running_jobs
from railwatch.rpc import monitor_client
from railwatch.rpc.agent_client import NodeRefused
from railwatch.v1 import fleet_pb2
from railwatch_monitor import job_queries
from railwatch_tui.commands import drains, job_why, status
from railwatch_tui.text import faults
from railwatch_tui.text.jobs import live
from railwatch_tui.text.schedulers import terms_of
from railwatch_tui.views.repair_steps import Progress, next_key
from tests.support.nodes import TOPICS, Watched, gpu, say
from tests.support.roots import xid

JOBS = ("team-a.llama", "team-a.llama-server-7d9c5b6f4d-x2x7q")


def snapshot_of(scheduler="Kubernetes", jobs=JOBS, has_unmapped=False, warned=None):
    """Each job has one of the node's two GPUs, and the first GPU has failed."""
    now_unix_s = time.time()
    fleet = Fleet(TOPICS)
    fleet.set_connected(True)
    report = Watched(name="n1").sample(gpu(0), gpu(1)).log(xid(79)).status()
    report.hour_watched_s = 1260
    if warned:
        warning = Watched(name="n1").sample(gpu(0), gpu(1)).log(xid(92)).status().faults[0]
        warning.device = warned
        report.faults.append(warning)
    for at, key in enumerate(jobs):
        report.devices[at].utilisation_percent = 90 * at
        job = fleet_pb2.Job(nodes="n1", started_unix_s=int(now_unix_s) - 71)
        if scheduler == "Kubernetes":
            job.pods.append(key)
            report.pods.add(id=key, accelerators=[f"gpu{at}"], has_unmapped=has_unmapped)
        fleet.receive(TOPICS.job(key), job.SerializeToString(), False, 0)
    say(fleet, "n1", "status", report)
    standing = fleet_pb2.Standing(
        has_slurm=True,
        scheduler=scheduler,
        nodes=[{"name": "n1", "out": f"draining in {scheduler}: xid-79"}],
        nodes_by_state={"draining": "n1"},
    )
    fleet.receive(TOPICS.standing, standing.SerializeToString(), False, 0)
    return fleet.snapshot(0, now_unix_s)


@pytest.mark.parametrize(
    ("scheduler", "jobs", "step", "to_do", "hint"),
    [
        ("Kubernetes", JOBS, "spec.nodeName=n1`", "end its pods, then", "n1's pods to end, or delete them"),
        ("Kubernetes", (), "no drain is needed", "out of service: ", "start n1's maintenance"),
        ("Slurm", ("7",), "wait for it to end", "out of service: ", "wait for the job on n1 to end"),
    ],
)
def test_a_drained_nodes_pods_may_have_to_be_deleted(scheduler, jobs, step, to_do, hint):
    snapshot = snapshot_of(scheduler, jobs)
    node = snapshot.node("n1")
    assert step in snapshot.problems[0].next_step
    assert faults.advice(node).startswith(to_do)
    assert hint in next_key(node, snapshot, Progress(has_evidence=True)).hint


def test_drains_lists_the_other_nodes_that_are_out_only_in_its_text(monkeypatch, capsys):
    nodes = [{"name": f"n{at}", "out": f"drained: ticket {at // 2}"} for at in range(50)]

    async def answer(*_):
        return fleet_pb2.Standing(has_slurm=True, nodes=[*nodes, {"name": "acked"}])

    monkeypatch.setattr(monitor_client, "find", answer)
    monkeypatch.setattr(monitor_client, "history", answer)
    assert drains.show(Config(), terms_of("Kubernetes"), as_json=False) == 0
    said = capsys.readouterr().out
    assert "no node automatically" in said and "out of service:\n  n[0-1]: drained: ticket 0\n" in said
    assert "5 other reasons" in said and "ticket 20" not in said and "acked" not in said
    assert drains.show(Config(), terms_of("Kubernetes"), as_json=True) == 0
    assert json.loads(capsys.readouterr().out)["nodes"] == []


def test_a_job_is_counted_and_judged_by_its_own_accelerators():
    running = running_jobs(snapshot_of())
    assert [(each.accelerators, each.utilization_percent) for each in running] == [(1, 0), (1, 90)]
    _, failed, spared = map(str, live.listing(running, time.time()))
    assert failed.startswith(f"X {JOBS[0]} ") and "n1/gpu0" in failed
    assert spared.startswith(f"■ {JOBS[1]} ") and "its part is healthy" in spared


def test_a_neighbors_failure_does_not_hide_a_jobs_own_warning():
    _, warned = running_jobs(snapshot_of(warned="gpu1"))
    assert warned.health == {Health.DEGRADED: 1} and warned.trouble.startswith("n1/gpu1")


def test_a_job_whose_accelerators_are_not_all_known_has_the_whole_node():
    for each in running_jobs(snapshot_of(has_unmapped=True)):
        assert (each.accelerators, each.health) == (2, {Health.UNHEALTHY: 1})


def test_job_why_suggests_the_namespace(monkeypatch):
    async def refuse(*_):
        raise NodeRefused("the monitor", "no job 'llama' is recorded")

    monkeypatch.setattr(monitor_client, "job_facts", refuse)
    monkeypatch.setattr(status, "look", lambda *_: (snapshot_of(), []))
    with pytest.raises(RailwatchError, match=r"as in team-a\.llama\. No job 'llama' is recorded\."):
        job_why.why(Config(), "llama", [], record=False, as_json=False)


@pytest.mark.parametrize(
    ("may_suggest", "words"), [(True, r"name: b\.llama, a\.llama$"), (False, "keep_days$")]
)
def test_the_history_suggests_the_latest_jobs_of_that_name(may_suggest, words):
    db = sqlite3.connect(":memory:")
    db.execute("CREATE TABLE jobs (number INTEGER PRIMARY KEY, id, squeue_id, began_unix_s, json)")
    runs = [("a.llama", 1), ("a.llama", 2), ("b.llama", 3), ("c.big.llama", 4)]
    db.executemany("INSERT INTO jobs (id, began_unix_s) VALUES (?, ?)", runs)
    with pytest.raises(RailwatchError, match=words):
        job_queries.find(db, "llama", may_suggest)
    db.close()


@pytest.mark.parametrize(("scheduler", "period"), [("Kubernetes", "last 7"), ("Slurm", "last 21 min")])
def test_the_period_of_a_pods_job_is_at_most_its_age(scheduler, period):
    snapshot = snapshot_of(scheduler)
    node = snapshot.node("n1")
    (first, *_) = live.heading(node.known_jobs[0], [node], [], 200, longest_period_s(JOBS[0], snapshot))
    assert period in str(first)
