"""Joins the logs and statuses of a job's pods, and turns the pod that a verdict names into its node.

While the logs are judged, a host is a pod and not a node: several pods can share a node, and each numbers its
processes and its local ranks anew.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from railwatch.jobs.diagnosis import causes, file_verdict
from railwatch.jobs.diagnosis.causes import Cause
from railwatch.jobs.diagnosis.job_files import JobFiles
from railwatch.jobs.diagnosis.log_scan import Hit, Progress
from railwatch.jobs.diagnosis.origins import host_name
from railwatch.jobs.diagnosis.signatures import Role
from railwatch.util.text import clean
from railwatch.wire.pod_logs import PodLog
from railwatch.wire.verdicts import FailureClass, JobVerdict

# The kubelet cuts a pod's name to this length for its host name.
_MAX_HOST_NAME = 63
_ACCELERATOR = re.compile(r"[gn]pu\d+")


@dataclass
class PodOutput:
    """What could be read of one pod."""

    entry: PodLog
    # As its programs print it. Empty if the pod is gone.
    hostname: str = ""
    uses_accelerators: bool = False
    # What its status says ended it, and those words.
    ending: tuple[Cause, str] | None = None
    # For each container, what was found in its previous run and then in its last.
    containers: list[list[Hit | Progress]] = field(default_factory=list)
    is_job_output: bool = False
    # Why some or all of it is missing.
    problems: list[str] = field(default_factory=list)

    @property
    def key(self) -> str:
        """Its name as a host. A host's name ends at its first dot."""
        return self.entry.pod.replace(".", "-")[-_MAX_HOST_NAME:].lstrip("-")


def files_of(pods: Sequence[PodOutput], is_partial: bool = False) -> JobFiles:
    """`is_partial` says that the job has other pods too."""
    files = JobFiles()
    files.log.is_partial = is_partial or any(pod.problems for pod in pods)
    keys = _unambiguous((pod.hostname, pod.key) for pod in pods)
    # mpirun and Ray gather the output of all pods in one, where a line with no host may be any pod's.
    printing = [pod for pod in pods if pod.uses_accelerators and pod.is_job_output]
    are_apart = len(printing) > 1 or (len(pods) == 1 and not is_partial)
    for pod in pods:
        default = pod.key if are_apart and pod.uses_accelerators else None
        own_keys = keys | {pod.hostname: pod.key}
        for items in pod.containers:
            files.log.read(_with_pods_as_hosts(items, own_keys, default))
            files.logs += 1
    by_problem = defaultdict(list)
    for pod in pods:
        for problem in pod.problems:
            by_problem[problem].append(str(pod.entry))
    for problem, names in by_problem.items():
        others = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
        files.lose(f"pod {', '.join(names[:3])}{others}", problem)
    files.complete_logs()
    return files


def verdict_of(files: JobFiles, pods: Sequence[PodOutput], state: str) -> JobVerdict:
    """Kubernetes writes nothing to a log when it ends a pod, and a pod that it deletes takes its log along.

    So what the others print then counts as no failure, and the job's `state` gives the verdict.
    """
    verdict = file_verdict.verdict_of(files)
    is_vague = verdict.failure_class is FailureClass.UNKNOWN and not verdict.ranks
    # A job is preempted only if that ended its first pod. But a deletion or a deadline often follows a hang.
    if (state == "preempted" and verdict.failure_class is not FailureClass.HARDWARE) or (
        state in ("cancelled", "timeout") and is_vague and not files.log.failure.having(Role.TIMEOUT)
    ):
        verdict = causes.NO_FAILURE.verdict([])
    return _placed(verdict, pods)


def _placed(verdict: JobVerdict, pods: Sequence[PodOutput]) -> JobVerdict:
    """With its pod's node, and with the ending of the first pod, which is the one that failed first."""
    names = [(pod.key, pod.entry.node) for pod in pods]
    # A saved log has host names, and so has another pod's log for a pod that is gone.
    names += [(pod.entry.pod[:_MAX_HOST_NAME].partition(".")[0].rstrip("-"), pod.entry.node) for pod in pods]
    verdict = replace(
        verdict,
        node=_unambiguous(names).get(verdict.node or "", verdict.node) or None,
        # A container numbers its accelerators from 0, whichever it was given.
        device=None if _ACCELERATOR.fullmatch(verdict.device or "") else verdict.device,
    )
    first = pods[0]
    if not first.ending:
        return verdict
    cause, words = first.ending
    evidence = [clean(f"pod {first.entry} on {first.entry.node}: {words}"), *verdict.evidence]
    agrees = verdict.failure_class is cause.failure_class and verdict.node == first.entry.node
    if agrees or verdict.failure_class is FailureClass.HARDWARE:
        return replace(verdict, evidence=evidence)
    node = None if cause.failure_class is FailureClass.SCHEDULER else first.entry.node
    return replace(cause.verdict(evidence[:1]), node=node)


def ending_of(word: str, is_evicted: bool) -> tuple[Cause, str] | None:
    """From the word for how a pod ended, as a job's state has it."""
    if is_evicted:
        return causes.POD_EVICTED, "its status says that it was evicted"
    return {
        "out_of_memory": (causes.HOST_MEMORY, "its status says that a container was OOMKilled"),
        "preempted": (causes.PREEMPTED, "its status says that it was preempted"),
    }.get(word)


def _unambiguous(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A name with several values gets an empty one, as when a pod has come back on another node."""
    found: dict[str, str] = {}
    for name, value in pairs:
        if found.setdefault(name, value) != value:
            found[name] = ""
    return found


def _with_pods_as_hosts(
    items: Iterable[Hit | Progress], keys: Mapping[str, str], default: str | None
) -> Iterator[Hit | Progress]:
    """`keys` is by host name. `default` is the host of a line that names none."""
    for item in items:
        if isinstance(item, Progress):
            yield item
            continue
        fields = item.fields
        if named := host_name(fields.get("host", "")):
            fields = fields | {"host": keys.get(named) or named}
        host = item.origin.host
        host = keys.get(host) or host if host else default
        yield item._replace(fields=fields, origin=item.origin._replace(host=host))
