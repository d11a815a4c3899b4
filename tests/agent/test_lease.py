import pytest
from msgspec.structs import replace

from railwatch.errors import RailwatchError
from railwatch.readings import Process, SourceState
from railwatch_agent.probes.idle import OwnProcesses
from railwatch_agent.probes.lease import Lease
from tests.support.nodes import gpu, healthy
from tests.support.waiting import eventually


class Round:
    def sampled(self, view):
        pass

    closed = False

    def renew(self):
        pass

    async def close(self):
        self.closed = True


def used_by(pid):
    return replace(gpu(0, processes=1), processes=[Process(pid, "train", None)])


async def test_the_lease_is_exclusive_and_a_loser_cannot_release_it():
    node = healthy()
    lease = Lease(lambda: node.view)
    lease.acquire("first", "ann@a")
    with pytest.raises(RailwatchError, match=r"busy: ann@a is running a test \(run first\)"):
        lease.acquire("second", "b")
    await lease.release("second")
    lease.renew("first")
    await lease.release("first")
    lease.acquire("second", "b")


async def test_a_lease_that_is_not_renewed_ends_its_workers():
    node, round_ = healthy(), Round()
    lease = Lease(lambda: node.view, duration_s=0.05)
    lease.acquire("run", "a")
    await lease.begin("run", round_)
    await eventually(lambda: round_.closed)
    with pytest.raises(RailwatchError, match="did not renew the lease"):
        lease.renew("run")


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (healthy().sample(used_by(7)), "gpu0 is in use by pid 7"),
        (healthy().sample(replace(gpu(0), values={})), "cannot tell"),
        (healthy().sample(state=SourceState.FAILED), "cannot tell"),
    ],
)
async def test_unknown_means_busy(node, cause):
    with pytest.raises(RailwatchError, match=cause):
        Lease(lambda: node.view).acquire("run", "a")


async def test_a_job_revokes_the_lease_and_our_own_worker_does_not():
    node, round_ = healthy(), Round()
    # So long that only the job can end it.
    lease = Lease(lambda: node.view, duration_s=3600)
    lease.acquire("run", "a")
    await lease.begin("run", round_)
    lease.own(7, "")
    node.sample(used_by(7))
    lease.sampled()
    lease.renew("run")
    node.sample(used_by(8))
    lease.sampled()
    await eventually(lambda: round_.closed)


async def test_a_registered_job_keeps_probes_off_though_it_has_no_process_yet():
    node = healthy()
    node.watch.jobs.register("42", 0, 0, {"0": []}, True, node.watch.devices(), node.now.unix_s)
    lease = Lease(lambda: node.view)
    with pytest.raises(RailwatchError, match="job 42 is registered"):
        lease.acquire("run", "a")
    node.watch.jobs.end("42", 0)
    lease.acquire("run", "a")


@pytest.mark.parametrize(("helper", "name", "is_ours"), [("nvvs", "/usr/bin/nvvs", True), ("", "", False)])
def test_only_a_named_helper_counts_as_the_runs_own(helper, name, is_ours):
    own = OwnProcesses()
    own.add(2**30, helper)
    assert own.has(Process(2**30 + 1, name, None)) is is_ours
    # A helper that was seen stays ours while it exits, and a stranger never becomes ours.
    own.expect_no_helper()
    assert own.has(Process(2**30 + 1, name, None)) is is_ours
