"""Groups pods into runs of jobs.

Kubernetes has no one object for a job, and an owner may replace its pods at any time. So a *run* begins when
a job's first pod gets a node, and ends when the last of its pods that use accelerators has ended. Pods that
come after that make a new run under the same id, like a job that Slurm has requeued. Pods with no
accelerator, such as a launcher, add their logs and their ending, but neither nodes nor time.

A run that has ended is fixed at that moment, since its owner may delete the pods at once.
"""

from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from railwatch.schedulers.base import RUNNING, ListedJob
from railwatch.schedulers.kubernetes.nodes import Usage
from railwatch.schedulers.kubernetes.pods import CANCELLED, COMPLETED, Pod
from railwatch.util import hostlist
from railwatch.util.names import namespaced_id
from railwatch.util.units import HOUR_S
from railwatch.wire import pod_logs

# An ended run is listed for as long as Slurm lists one by default.
_LISTED_S = 300.0
# A run that lasts for weeks may replace many pods. Our choice: longer than a job hangs after one has died.
_ENDED_POD_KEPT_S = HOUR_S
# The ending of a pod that went while we did not watch.
_UNKNOWN = "unknown"


@dataclass
class _Run:
    # By uid.
    pods: dict[str, Pod] = field(default_factory=dict)
    # Zero until a pod uses accelerators.
    started_unix_s: float = 0.0
    # The last listing of it, with the nodes that were left out. None after a change.
    listed: tuple[ListedJob, set[str]] | None = None

    @property
    def live(self) -> list[Pod]:
        return [pod for pod in self.pods.values() if pod.uses_accelerators and not pod.ending]


class JobTracker:
    def __init__(self) -> None:
        # By job's id.
        self._open: dict[str, _Run] = {}
        # Each with the time at which it was seen to end.
        self._ended: list[tuple[_Run, float]] = []
        # By uid, the job of every pod that exists and has been taken.
        self._job_of: dict[str, str] = {}
        self._changed: set[str] = set()

    def put(self, pod: Pod, now_unix_s: float) -> None:
        """Call `settle` after one, or after a whole list."""
        if pod.uid in self._job_of:
            # A label that changes later moves no pod to another job.
            key = self._job_of[pod.uid]
            run = self._open.get(key)
            before = run.pods.get(pod.uid) if run else None
            # The deletion of a pod that has failed must not turn it into one that was cancelled.
            if not run or not before or before.ending:
                return
            pod = pod._replace(job=before.job, started_unix_s=before.started_unix_s)
            if pod == before:
                return
        elif pod.ending and pod.ended_unix_s < now_unix_s - _LISTED_S:
            return
        else:
            key = self._job_of[pod.uid] = pod.job.id
            run = self._open.setdefault(key, _Run())
        run.pods[pod.uid] = pod
        self._changed.add(key)

    def remove(self, uid: str, now_unix_s: float, ending: str = CANCELLED) -> None:
        """`ending` is for a pod that has shown none, as when it is deleted with no grace period."""
        key = self._job_of.pop(uid, "")
        run = self._open.get(key)
        if run and (pod := run.pods.get(uid)):
            if not pod.ending:
                run.pods[uid] = pod._replace(ending=ending, ended_unix_s=max(now_unix_s, pod.started_unix_s))
            self._changed.add(key)

    def keep_only(self, uids: Container[str], now_unix_s: float) -> None:
        for uid in [uid for uid in self._job_of if uid not in uids]:
            self.remove(uid, now_unix_s, _UNKNOWN)

    def settle(self, now_unix_s: float) -> None:
        for key in self._changed:
            run = self._open[key]
            run.listed = None
            starts_unix_s = (pod.started_unix_s for pod in run.pods.values() if pod.uses_accelerators)
            run.started_unix_s = run.started_unix_s or min(starts_unix_s, default=0.0)
            if run.started_unix_s and not run.live:
                self._ended.append((run, now_unix_s))
                # A Ray cluster's head outlives its workers.
                self._open[key] = run = _Run({uid: pod for uid, pod in run.pods.items() if not pod.ending})
            kept_unix_s = now_unix_s - _ENDED_POD_KEPT_S
            run.pods = {uid: pod for uid, pod in run.pods.items() if not 0 < pod.ended_unix_s < kept_unix_s}
            if all(pod.ending for pod in run.pods.values()):
                del self._open[key]
        self._changed.clear()
        while self._ended and self._ended[0][1] < now_unix_s - _LISTED_S:
            del self._ended[0]

    def usage(self) -> dict[str, Usage]:
        pods: Counter[str] = Counter()
        accelerators: Counter[str] = Counter()
        for run in self._open.values():
            for pod in run.live:
                pods[pod.node] += 1
                accelerators[pod.node] += pod.accelerators
        return {node: Usage(count, accelerators[node]) for node, count in pods.items()}

    def listing(self, listed: Container[str]) -> list[ListedJob]:
        """A job that has none of the `listed` nodes is left out."""
        jobs = []
        for run in (*(run for run, _ in self._ended), *self._open.values()):
            if not run.started_unix_s:
                continue
            if not run.listed or any(node in listed for node in run.listed[1]):
                run.listed = _listed(run, listed)
            if run.listed[0].nodes:
                jobs.append(run.listed[0])
        return jobs

    def outputs(self, ids: Iterable[str]) -> dict[str, list[str]]:
        """Of each job's last run that has ended, unless it is running now."""
        runs = {next(iter(run.pods.values())).job.id: run for run, _ in self._ended}
        runs |= {key: run for key, run in self._open.items() if run.started_unix_s}
        return {key: _entries(runs[key].pods.values()) for key in ids if key in runs}


def _listed(run: _Run, listed: Container[str]) -> tuple[ListedJob, set[str]]:
    live = run.live
    members = [pod for pod in run.pods.values() if pod.uses_accelerators]
    job = members[0].job
    if live:
        # The others may hang until their timeout, and the cause is on the node of a pod that has failed.
        last_start_unix_s = max(pod.started_unix_s for pod in members)
        members = [
            *live,
            *(pod for pod in members if _has_failed(pod) and pod.ended_unix_s > last_start_unix_s),
        ]
    nodes = {pod.node for pod in members}
    left_out = {node for node in nodes if node not in listed}
    return ListedJob(
        job,
        hostlist.ordered(nodes - left_out),
        run.started_unix_s,
        None if live else max(pod.ended_unix_s for pod in members),
        RUNNING if live else _ending(list(run.pods.values())),
        tuple(sorted(namespaced_id(pod.namespace, pod.name) for pod in live)),
    ), left_out


def _has_failed(pod: Pod) -> bool:
    return pod.ending not in ("", COMPLETED, CANCELLED, _UNKNOWN)


def _ending(pods: list[Pod]) -> str:
    """That of the first pod to fail, unless a pod that started after its failure has completed.

    An owner deletes the pods that are left when a job ends, whichever way, so those count last.
    """
    completed = [pod for pod in pods if pod.ending == COMPLETED]
    retried_unix_s = max((pod.started_unix_s for pod in completed), default=0.0)
    failed = [pod for pod in pods if _has_failed(pod) and pod.ended_unix_s > retried_unix_s]
    if failed:
        return min(failed, key=lambda pod: pod.ended_unix_s).ending
    if any(pod.ending == _UNKNOWN for pod in pods):
        return _UNKNOWN
    cancelled = [pod for pod in pods if pod.ending == CANCELLED]
    # A launcher that has completed says more than the workers that were then deleted.
    has_launcher_completed = any(not pod.uses_accelerators for pod in completed)
    return CANCELLED if cancelled and not has_launcher_completed else COMPLETED


def _entries(pods: Iterable[Pod]) -> list[str]:
    ordered = sorted(pods, key=lambda pod: (not _has_failed(pod), pod.ended_unix_s, pod.name))
    return [pod_logs.entry(pod.namespace, pod.name, pod.node, pod.uid) for pod in ordered]
