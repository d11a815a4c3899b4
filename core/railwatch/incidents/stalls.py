"""Jobs that make no progress on any of their nodes, and jobs that leave their accelerators idle."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from railwatch.faults import job_rules
from railwatch.faults.ledger import Ledger
from railwatch.faults.rules import Finding, Rule
from railwatch.fleet.job_pods import accelerators_of, progress_of
from railwatch.fleet.node import Node
from railwatch.node.job_progress import IDLE_PERCENT
from railwatch.util import hostlist, units
from railwatch.util.names import FLEET, is_name
from railwatch.util.text import clean, counted
from railwatch.v1.node_pb2 import JobProgress
from railwatch.wire.enums import ACCELERATOR_KINDS, KIND
from railwatch.wire.job_records import Stall, StuckProcess

EVERY_S = 5.0
_CHECK = "jobs"
_MAX_NAMED = 3


class WatchedJob(NamedTuple):
    nodes: Sequence[str]
    # How long it has run, if the scheduler says.
    age_s: float | None = None


class JobWatch:
    """Raises and clears `job-stalled` and `job-idle`."""

    def __init__(self, ledger: Ledger, stall_s: float, simulated: bool) -> None:
        self._ledger = ledger
        self._stall_s = stall_s
        self._simulated = simulated

    def evaluate(
        self,
        jobs: Mapping[str, WatchedJob],
        nodes: Mapping[str, Node],
        allocated: Mapping[str, int],
        now_unix_s: float,
    ) -> dict[str, Stall]:
        """`jobs` is all that are running. `allocated` is how many accelerators of each node jobs hold.

        Returns the new stalls, by job's id.
        """
        active = set()
        new = {}
        for key, job in jobs.items():
            own = [nodes.get(name) or Node(name) for name in job.nodes]
            subject = job_rules.subject_of(key)
            stalled_id = job_rules.stall_id(key)
            was_stalled = stalled_id in self._ledger.entries
            stall = self._stall(key, own, now_unix_s)
            # A node that is silent, or whose agent has restarted, does not end a stall.
            if was_stalled and self._stall_s and not stall and not self._has_moved(key, own):
                active.add(stalled_id)
                continue
            if stall and not was_stalled:
                new[key] = stall
            finding = _stalled(key, stall, own, now_unix_s) if stall else _idle(key, job, own, allocated)
            if finding:
                entry = self._ledger.report(FLEET, subject, finding, now_unix_s, _CHECK, self._simulated)
                active.add(entry.fault.id)
        self._ledger.clear_where(
            lambda entry: entry.check == _CHECK and entry.fault.id not in active,
            "the job is making progress again, or has ended",
            now_unix_s,
        )
        return new

    def _has_moved(self, key: str, nodes: Sequence[Node]) -> bool:
        known = filter(None, (_progress(key, node) for node in nodes))
        return any(each.has_moved and each.still_s < self._stall_s for each in known)

    def _stall(self, key: str, nodes: Sequence[Node], now_unix_s: float) -> Stall | None:
        reports: dict[str, JobProgress] = {}
        for node in nodes:
            progress = _progress(key, node)
            if not progress or not progress.still_s >= self._stall_s:
                return None
            reports[node.name] = progress
        if not reports or not self._stall_s:
            return None
        workers = sum(each.workers for each in reports.values())
        # Slurm suspends a job by stopping all of its processes.
        is_suspended = sum(each.stopped for each in reports.values()) >= workers
        # On one node, workers that wait for input look like workers that wait for each other.
        is_coupled = sum(bool(each.workers) for each in reports.values()) > 1 or any(
            each.is_coupled or each.stuck for each in reports.values()
        )
        if workers < 2 or is_suspended or not is_coupled:
            return None
        stuck = [
            StuckProcess(name, clean(each.device, 32), each.pid, clean(each.name, 16), clean(each.state, 32))
            for name, progress in reports.items()
            for each in progress.stuck
        ]
        return Stall(
            since_unix_s=now_unix_s - min(units.MAX_NOTICE_S, *(each.still_s for each in reports.values())),
            accelerators=sum(len(each.accelerators) for each in reports.values()),
            stuck=stuck[:_MAX_NAMED],
            stuck_nodes=len({each.node for each in stuck}),
        )


def _stalled(key: str, stall: Stall, nodes: Sequence[Node], now_unix_s: float) -> Finding:
    still_s = now_unix_s - stall.since_unix_s
    summary = f"The job has been stalled for {units.duration(still_s)}"
    if count := stall.accelerators:
        noun = _noun(nodes)
        summary += f", and has lost {_hours(count, still_s)} {noun}-hours on {counted(count, noun)}"
    evidence = [f"no traffic and no progress on {hostlist.brief((node.name for node in nodes), 60)}"]
    if stall.stuck_nodes > 1:
        evidence.append(f"{stall.stuck_nodes:,} nodes have stuck processes")
    evidence += map(str, stall.stuck)
    return Finding(_for_job(job_rules.STALLED, key, summary), "; ".join(evidence))


def reported_jobs(nodes: Mapping[str, Node]) -> dict[str, WatchedJob]:
    """Without a scheduler, a job's nodes are those that report it."""
    names = defaultdict(list)
    for node in nodes.values():
        for each in node.status.job_progress:
            if is_name(each.id):
                names[each.id].append(node.name)
    return {key: WatchedJob(own) for key, own in names.items()}


def _progress(key: str, node: Node) -> JobProgress | None:
    return progress_of(key, node) if node.live else None


def _idle(key: str, job: WatchedJob, nodes: Sequence[Node], allocated: Mapping[str, int]) -> Finding | None:
    least_s = job_rules.IDLE.window_s
    if job.age_s is not None and job.age_s < least_s:
        return None
    counts = {}
    periods_s = []
    for node in nodes:
        idle = {label: idle_s for label, idle_s in node.status.idle_s.items() if idle_s >= least_s}
        if not idle or not node.live:
            continue
        progress = _progress(key, node)
        held = accelerators_of(key, node)
        own = idle.keys() & (held or set(progress.accelerators if progress else ()))
        count = len(own)
        # The scheduler counts a node's accelerators in use, and does not say whose they are.
        if len(node.annotations.jobs) == 1 and not held:
            count = max(count, allocated.get(node.name, 0) - (node.accelerators_and_rails[0] - len(idle)))
        if count > 0:
            counts[node.name] = count
            periods_s.append(min(idle[label] for label in (own if held else idle)))
    if not counts:
        return None
    idle_s = min(*periods_s, job.age_s or math.inf, units.MAX_NOTICE_S)
    total = sum(counts.values())
    noun = _noun(nodes)
    summary = (
        f"The job has left {counted(total, noun)} idle for {units.duration(idle_s)}, "
        f"which is {_hours(total, idle_s)} {noun}-hours"
    )
    return Finding(
        _for_job(job_rules.IDLE, key, summary),
        f"under {IDLE_PERCENT}% utilization on {hostlist.brief(counts)}",
    )


def _for_job(rule: Rule, key: str, summary: str) -> Rule:
    return replace(rule, summary=summary, next_step=rule.next_step.replace("JOBID", key))


def _hours(count: int, period_s: float) -> str:
    return f"{count * period_s / units.HOUR_S:,.1f}"


def _noun(nodes: Sequence[Node]) -> str:
    kinds = (each.kind for node in nodes for each in node.status.devices if each.kind in ACCELERATOR_KINDS)
    return next((KIND.from_wire[kind].upper() for kind in kinds), "GPU")
