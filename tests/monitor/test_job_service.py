"""The monitor's answers about single jobs, from its real history."""

import getpass
import os
import time

import msgspec
import pytest
from msgspec.structs import replace

from railwatch.config import Config, SlurmConfig
from railwatch.errors import RailwatchError
from railwatch.fleet.annotations import ScheduledJob
from railwatch.jobs.diagnosis import causes, hardware
from railwatch.schedulers.base import ListedJob
from railwatch.util import window
from railwatch.util.names import FLEET
from railwatch.wire.faults import timestamp
from railwatch.wire.history_query import Query
from railwatch.wire.job_records import FileVerdict
from railwatch_monitor import event_writes
from railwatch_tui.commands import job_why
from tests.jobs.test_hardware_join import fault
from tests.support.nodes import TOPICS, Watched, gpu, say
from tests.support.recorded import incident
from tests.support.scheduling import FakeScheduler, monitor_of

USERS = ("u1", "u2", "u3")


@pytest.fixture
async def site(tmp_path):
    """Its `run` gives the id of a job that has just failed."""
    scheduler = FakeScheduler(["n1", "n2", "n3"])
    monitor = monitor_of(tmp_path, Config(slurm=SlurmConfig(enabled=True)), scheduler)

    async def run(user="u1", nodes="n[1-2]"):
        key = str(len(scheduler.running) + 1)
        now_unix_s = int(time.time()) - 200
        scheduler.running.append(
            ListedJob(ScheduledJob(key, "x", user), nodes, now_unix_s - 900, now_unix_s, "failed")
        )
        scheduler.paths[key] = [f"/home/{user}/{key}.out"]
        await monitor.drainer.poll()
        return key

    monitor.run_job = run
    yield monitor
    await monitor.close()


def logged(cause=causes.ILLEGAL_ACCESS, node="n2", rank=9):
    return msgspec.json.encode(FileVerdict(replace(cause.verdict(["my secret"]), node=node, ranks=[rank])))


async def test_a_node_that_fails_first_for_three_users_gets_a_warning_and_no_drain(site):
    for user in ("u1", "u1", "u1", "u2"):
        await site.jobs.record(await site.run_job(user), logged(), None)
    await site.jobs.review()
    assert site.evaluator.ledger.faults == []
    await site.jobs.record(await site.run_job("u3"), logged(), "n1")
    (warning,) = site.evaluator.ledger.faults
    assert (warning.node, warning.code, warning.drains) == ("n2", "first-to-fail", False)
    assert warning.evidence[0].startswith("first to fail in 5 jobs of 3 users")


@pytest.mark.parametrize(
    ("verdict", "nodes"),
    [
        (logged(causes.EXCEPTION), "n[1-2]"),
        (logged(rank=0), "n[1-2]"),
        (logged(), "n2"),
        (logged(node="n3"), "n[1-2]"),
    ],
)
async def test_failures_that_say_nothing_of_the_node_do_not_count(site, verdict, nodes):
    for user in USERS:
        await site.jobs.record(await site.run_job(user, nodes), verdict, None)
    await site.jobs.review()
    assert site.evaluator.ledger.faults == []


async def test_a_recorded_verdict_has_none_of_the_jobs_text_and_is_only_for_the_nodes_own_jobs(site):
    job = await site.run_job()
    with pytest.raises(RailwatchError, match="only about its own jobs"):
        await site.jobs.record(job, logged(), "n3")
    with pytest.raises(RailwatchError, match="cannot be read"):
        await site.jobs.record(job, b"[]", None)
    await site.jobs.record(job, logged(), "n1")
    assert (await site.jobs.facts(job, "n1")).job.outputs == []
    facts = await site.jobs.facts(job)
    assert facts.job.outputs == ["/home/u1/1.out"] and b"secret" not in msgspec.json.encode(facts)
    (ended,) = (await site.history.answer(Query(window.last(3600), ended_jobs=10))).ended_jobs
    assert (ended.verdict.failure_class, ended.verdict.node, ended.verdict.ranks) == (
        "application",
        "n2",
        [9],
    )


async def test_only_the_faults_of_the_jobs_own_nodes_are_joined_and_no_node_was_watched(site):
    jobs = [await site.run_job(user) for user in USERS]
    for node in ("n2", "n3"):
        event_writes.fault(
            site.history, replace(fault("xid-79", 0, node), first_seen=timestamp(time.time() - 220))
        )
    facts = await site.jobs.facts(jobs[0])
    assert ([each.node for each in facts.faults], facts.unwatched) == (["n2"], "n[1-2]")
    assert hardware.verdict_of(facts).place == "n2/gpu5"
    await site.jobs.review()
    assert [(each.node, each.code) for each in site.evaluator.ledger.faults] == [("n2", "first-to-fail")]


async def test_an_output_is_read_only_if_it_is_a_plain_file_of_the_jobs_user(site, tmp_path):
    facts = await site.jobs.facts(await site.run_job(getpass.getuser()))
    (tmp_path / "out").write_text("KeyError: 1\n")
    os.mkfifo(tmp_path / "pipe")
    facts.job.outputs = [str(tmp_path / name) for name in ("out", "pipe", "")]
    _, read = job_why._read(Config(), facts, [])
    assert read.logs == 1 and len(read.problems) == 2
    if os.getuid() == 0:
        facts.job.user = "u1"
        assert job_why._read(Config(), facts, [])[0] is None


async def test_a_switchs_fault_is_joined_only_for_the_jobs_behind_it(site):
    behind, elsewhere = await site.run_job(), await site.run_job(nodes="n3")
    down = replace(fault("switch-down", 0, FLEET, "leaf1"), first_seen=timestamp(time.time() - 210))
    event_writes.fault(site.history, down)
    record = incident("leaf1", "switch-down", "down", 210)
    event_writes.incident(site.history, record)
    key = event_writes.incident_key(record.id, record.since)
    event_writes.add_to_incident(site.history, key, ["n1"], [(FLEET, down.occurrence)])
    assert hardware.verdict_of(await site.jobs.facts(behind)).headline.startswith("network: leaf1: ")
    assert (await site.jobs.facts(elsewhere)).faults == []


async def test_a_stall_pages_once_for_its_own_job_and_drains_nothing(site):
    fleet = site._fleet
    fleet.set_connected(True)
    scheduler = site.drainer._scheduler
    for job in ("7", "8"):
        scheduler.running.append(ListedJob(ScheduledJob(job, "x", "u1"), "n[1-2]", int(time.time()) - 900))
    await site.drainer.poll()
    for job, message in site.drainer.jobs.items():
        fleet.receive(TOPICS.job(job), message, False, 0)
    for name in ("n1", "n2"):
        status = Watched().sample(gpu(0)).status()
        status.job_progress.add(id="7", still_s=400, workers=8)
        say(fleet, name, "status", status)
    site.jobs.watch()
    (page,) = map(site.evaluator.event, site.evaluator.evaluate(None))
    assert (page.code, page.nodes, page.drain, page.command) == (
        "job-stalled",
        "n[1-2]",
        False,
        "railwatch job why 7",
    )
    assert [job.id for job in page.jobs] == ["7"]
    site.jobs.watch()
    await site.drainer.poll()
    assert site.evaluator.evaluate(None) == [] and not any(each.out for each in scheduler.state.values())
