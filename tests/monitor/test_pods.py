"""The pods that agents report, joined with the jobs that the monitor lists."""

import time
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from railwatch.config import Config, KubernetesConfig
from railwatch.faults.ledger import Ledger
from railwatch.fleet.annotations import Annotations, ScheduledJob
from railwatch.fleet.fleet import MAX_MESSAGE_BYTES, MAX_PODS_OF_A_JOB
from railwatch.fleet.job_pods import bystanders
from railwatch.fleet.node import Contact, Node
from railwatch.incidents.stalls import JobWatch, WatchedJob
from railwatch.jobs.diagnosis import hardware
from railwatch.jobs.running import running_jobs
from railwatch.jobs.suspects import suspects
from railwatch.node.job_progress import ProgressWatch
from railwatch.node.view import Pod
from railwatch.schedulers.base import ListedJob
from railwatch.wire.faults import fault_document
from tests.support.nodes import TOPICS, Watched, gpu, port, say
from tests.support.roots import xid
from tests.support.scheduling import FakeScheduler, monitor_of

PODS = {"a.llama": ("a.llama-0", "a.llama-1"), "a.eval": ("a.eval-x",)}
HELD = {"a.llama-0": "gpu0", "a.llama-1": "gpu1", "a.eval-x": "gpu2"}


def with_pods(status, held=HELD, ended=None):
    for pods, own in ((status.pods, held), (status.ended_pods, ended or {})):
        for key, label in own.items():
            pods.add(id=key, accelerators=[label] if label else [], has_unmapped=not label)
    return status


def node_of(held=HELD, ended=None, pods=PODS, contact=Contact.LIVE):
    status = with_pods(Watched().sample(*map(gpu, range(4)), port(0)).status(), held, ended)
    status.jobs.extend(held)
    known = Annotations(tuple(map(ScheduledJob, pods)), scheduler_state="ready", pods=pods)
    return Node("n1", contact, status, annotations=known._replace(pods={k: frozenset(pods[k]) for k in pods}))


def test_a_job_is_a_bystander_only_if_it_is_known_to_hold_other_accelerators():
    assert bystanders(["gpu0"], node_of()) == {"a.eval"}
    assert bystanders(["gpu3"], node_of()) == {"a.eval", "a.llama"}
    for devices in (["gpu0", "gpu2"], ["gpu0", "mlx5_0"], [""], []):
        assert bystanders(devices, node_of()) == set()
    assert bystanders(["gpu0"], node_of(HELD | {"a.eval-x": ""})) == set()
    assert bystanders(["gpu0"], node_of({"a.llama-0": "gpu0"})) == set()
    assert bystanders(["gpu0"], node_of(contact=Contact.LOST)) == set()


@pytest.mark.parametrize("listed", [PODS, PODS | {"a.llama": ("a.llama-1",)}])
def test_a_pod_that_has_died_of_the_fault_still_names_its_job(listed):
    left = {"a.llama-1": "gpu1", "a.eval-x": "gpu2"}
    assert bystanders(["gpu0"], node_of(left, {"a.llama-0": "gpu0"}, listed)) == {"a.eval"}


def test_a_pod_is_a_job_only_without_the_monitor():
    node = node_of(pods={})
    assert node.known_jobs == ()
    assert [job.id for job in Node("n1", Contact.LIVE, node.status).known_jobs] == [*HELD]


def test_a_running_jobs_suspects_are_not_its_neighbors_accelerators():
    for held, wanted in ((HELD, 1), (HELD | {"a.eval-x": ""}, 4)):
        labels = [each.device for each in suspects([node_of(held)], "a.eval") if each.kind == "gpu"]
        assert len(labels) == wanted and "gpu2" in labels


def job_faults(node):
    ledger = Ledger()
    jobs = dict.fromkeys(PODS, WatchedJob(["n1"], 86400))
    JobWatch(ledger, 300, False).evaluate(jobs, {"n1": node}, {"n1": 3}, 0)
    return [(fault.device, fault.summary) for fault in ledger.faults]


@pytest.mark.parametrize(("second_s", "is_stalled"), [(360, True), (10, False), (None, False)])
def test_a_job_is_stalled_only_if_each_of_its_pods_is(second_s, is_stalled):
    node = node_of()
    for key, still_s in (("a.llama-0", 900), ("a.llama-1", second_s), ("a.eval-x", 0)):
        if still_s is not None:
            node.status.job_progress.add(
                id=key, still_s=still_s, workers=2, is_coupled=True, accelerators=[HELD[key]]
            )
    stall = ("job-a.llama", "The job has been stalled for 6 min, and has lost 0.2 GPU-hours on 2 GPUs")
    assert job_faults(node) == ([stall] if is_stalled else [])


def test_a_job_leaves_idle_only_what_its_pods_hold_and_only_since_they_got_it():
    node = node_of()
    node.status.idle_s.update({"gpu2": 3600, "gpu3": 1800})
    summary = "The job has left 1 GPU idle for 60 min, which is 1.0 GPU-hours"
    assert job_faults(node) == [("job-a.eval", summary)]
    watch = ProgressWatch()
    watch.sampled(Watched().sample(gpu(0, utilisation_percent=0)).view.devices, 0)
    for now_s in (5000, 5060):
        watch.held_by([Pod("a.eval-x", "a", "eval-x", {"gpu0": "main"})], now_s)
    assert watch.unused_s("gpu0", 5060) == 60


@pytest.mark.parametrize("count", [MAX_PODS_OF_A_JOB, 2 * MAX_PODS_OF_A_JOB])
async def test_a_job_of_any_size_fits_in_its_message(tmp_path, count):
    scheduler = FakeScheduler(["n1"])
    pods = tuple(f"a.{number:062}" for number in range(count))
    scheduler.running.append(ListedJob(ScheduledJob("a.big"), "n1", int(time.time()), pods=pods))
    site = monitor_of(tmp_path, Config(kubernetes=KubernetesConfig(enabled=True)), scheduler)
    await site.drainer.poll()
    await site.close()
    assert len(site.drainer.jobs["a.big"]) < MAX_MESSAGE_BYTES


@pytest.mark.parametrize(("age_s", "blamed"), [(5, ["a.llama"]), (600, ["a.eval", "a.llama"])])
async def test_an_xid_names_the_job_that_holds_the_gpu_in_the_page_the_views_and_the_history(
    tmp_path, age_s, blamed
):
    scheduler = FakeScheduler(["n1"])
    clock = SimpleNamespace(time=time.time, monotonic=lambda: 0)
    site = monitor_of(tmp_path, Config(kubernetes=KubernetesConfig(enabled=True)), scheduler, clock)
    try:
        fleet = site._fleet
        fleet.set_connected(True)
        for key, pods in PODS.items():
            job = ScheduledJob(key, key[2:], "a")
            scheduler.running.append(ListedJob(job, "n1", int(time.time()) - 900, pods=pods))
        await site.drainer.poll()
        for key, message in site.drainer.jobs.items():
            fleet.receive(TOPICS.job(key), message, False, 0)
        node = Watched(name="n1").sample(*map(gpu, range(3))).log(xid(79))
        say(fleet, "n1", "status", with_pods(node.status()))
        events = site.evaluator.evaluate(0)
        clock.monotonic = lambda: 60
        (page,) = map(site.evaluator.event, events + site.evaluator.evaluate(0))
        assert [job.id for job in page.jobs] == ["a.llama"]
        snapshot = fleet.snapshot(0, 0)
        assert snapshot.problems[0].job_words == "job a.llama"
        assert [job.id for job in snapshot.jobs_affected_by(node.fault)] == ["a.llama"]
        assert [each.job.id for each in running_jobs(snapshot) if each.worst] == ["a.llama"]

        fault = fault_document(replace(node.fault, first_seen_unix_s=time.time() - age_s))
        site._recorder.fault(fault)
        # The first record stands, though the pods have gone by the next.
        say(fleet, "n1", "status", node.status(sequence=2))
        site._recorder.fault(fault)
        verdicts = {key: hardware.verdict_of(await site.jobs.facts(key)) for key in sorted(PODS)}
        assert [key for key, verdict in verdicts.items() if verdict.place == "n1/gpu0"] == blamed
        assert sorted(job.id for job in (await site.jobs.facts("a.llama")).faults[0].jobs) == blamed
    finally:
        await site.close()
