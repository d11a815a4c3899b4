"""What the monitor adds about nodes: the scheduler's jobs and drains, and acks that wait for an agent."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.faults.model import Notice
from railwatch.util import hostlist
from railwatch.util.names import is_name
from railwatch.util.text import clean
from railwatch.v1 import fleet_pb2
from railwatch.wire import meanings
from railwatch.wire.decoding import Malformed, decode, number
from railwatch.wire.faults import read_notice

# Slurm has about 30 words for a node's state.
_MAX_STATES = 100
# Kubernetes' states that keep a node out and that no return through Railwatch ends, each with its next step.
_STEPS_OUTSIDE_RAILWATCH = {
    "cordoned": "Railwatch never undoes a cordon. When the work on it is done, run `kubectl uncordon NODE`.",
    "not-ready": "See why it is not ready with `kubectl describe node NODE`.",
    "upgrading": "Wait for its upgrade to finish.",
    "leaving": "It is being removed from the cluster. Once it is gone, run `railwatch retire NODE`.",
}


class ScheduledJob(NamedTuple):
    """A job that is running on a node. One that the scheduler did not report has only an id."""

    id: str
    name: str = ""
    user: str = ""
    partition: str = ""
    # As squeue shows an array's task (12_3) or a heterogeneous job's component (12+1). Empty for others.
    squeue_id: str = ""

    @property
    def shown_id(self) -> str:
        return self.squeue_id or self.id

    def __str__(self) -> str:
        return f"{self.shown_id} ({self.name}, {self.user})" if self.user else self.shown_id

    def json(self) -> dict[str, str | None]:
        return {key: value or None for key, value in self._asdict().items()}


class Annotations(NamedTuple):
    """What the monitor says about one node."""

    jobs: tuple[ScheduledJob, ...] = ()
    # In words, whether the monitor has drained the node, or why it has not.
    drain: str = ""
    # By fault's id, the acks that the node's agent has not yet received.
    acks: Mapping[str, Notice] = {}
    # Such as "drained in Slurm: bad PSU". Empty if it is in service, or if nothing current is known.
    out: str = ""
    # By fault's id, the switch that is its cause.
    switch_of: Mapping[str, str] = {}
    # The names of the causes that its faults share with other nodes'.
    shared_causes: tuple[str, ...] = ()
    # The scheduler's own word, such as idle or allocated. Empty if nothing current is known.
    scheduler_state: str = ""
    # It is `out` only because it does not respond, and may get jobs as soon as it does.
    unreachable: bool = False
    # By the id of each of its Kubernetes jobs, the ids of that job's pods on all nodes.
    pods: Mapping[str, frozenset[str]] = {}
    # The scheduler that `out` comes from. Only of a node that the monitor's status lists.
    scheduler: str = ""

    @property
    def stays_out(self) -> bool:
        """It gets no job until someone returns it, so it needs no drain."""
        return bool(self.out) and not self.unreachable

    @property
    def step_outside_railwatch(self) -> str:
        """The next step, with NODE for its name, if a return through Railwatch would not end its outage."""
        return _STEPS_OUTSIDE_RAILWATCH.get(self.scheduler_state, "")


class FleetAnnotations:
    """Every node's annotations. Each `set_` method returns the nodes whose annotations may have changed."""

    def __init__(self) -> None:
        self.standing = fleet_pb2.Standing()
        # By job's id, its nodes.
        self.jobs: dict[str, list[str]] = {}
        # By job's id, when it started, if the monitor says.
        self.job_starts_unix_s: dict[str, float] = {}
        self._pods: dict[str, frozenset[str]] = {}
        self._states: dict[str, str] = {}
        self._jobs_on: dict[str, dict[str, ScheduledJob]] = defaultdict(dict)
        self._from_monitor: dict[str, Annotations] = {}
        # By a shared cause's name, the nodes that have its symptoms.
        self._sharing: dict[str, frozenset[str]] = {}
        self._monitor_silent = False

    @property
    def scheduler(self) -> str:
        return meanings.scheduler(self.standing)

    @property
    def nodes_sharing(self) -> Mapping[str, frozenset[str]]:
        return {} if self._monitor_silent else self._sharing

    def of(self, node: str) -> Annotations:
        jobs = tuple(self._jobs_on.get(node, {}).values())
        causes = tuple(sorted(name for name, nodes in self.nodes_sharing.items() if node in nodes))
        annotations = self._from_monitor.get(node, Annotations())._replace(jobs=jobs, shared_causes=causes)
        if pods := {job.id: self._pods[job.id] for job in jobs if job.id in self._pods}:
            annotations = annotations._replace(pods=pods)
        if self._monitor_silent:
            # The broker keeps a dead monitor's last message, and the node may have been resumed since.
            return annotations._replace(out="", switch_of={})
        return annotations._replace(scheduler_state=self._states.get(node, ""))

    def set_monitor_silent(self, silent: bool) -> set[str]:
        if silent == self._monitor_silent:
            return set()
        self._monitor_silent = silent
        return set(self._from_monitor).union(self._states, *self._sharing.values())

    def set_standing(self, payload: bytes) -> set[str]:
        """From the monitor's status, whose topic is `standing`."""
        standing = decode(fleet_pb2.Standing, payload)
        sharing = {
            clean(name, 255): frozenset(_read_nodes(nodes)) for name, nodes in standing.shared_causes.items()
        }
        states = self._states
        if standing.nodes_by_state != self.standing.nodes_by_state:
            states = _read_states(standing.nodes_by_state)
        before = self._from_monitor
        scheduler = meanings.scheduler(standing)
        self._from_monitor = {
            each.name: Annotations(
                drain=clean(each.drain),
                acks={key: ack for key in each.acks if (ack := read_notice(each.acks[key]))},
                out=clean(each.out),
                unreachable=each.unreachable,
                scheduler=scheduler,
                switch_of={key: clean(switch, 255) for key, switch in each.switch_of.items()},
            )
            for each in standing.nodes
        }
        self.standing = standing
        changed = {*before, *self._from_monitor}
        for name in {*self._sharing, *sharing}:
            changed |= self._sharing.get(name, frozenset()) ^ sharing.get(name, frozenset())
        self._sharing = sharing
        if states is not self._states:
            changed.update(name for name, _ in states.items() ^ self._states.items())
            self._states = states
        return changed

    def set_job(self, identity: str, payload: bytes) -> set[str]:
        message = decode(fleet_pb2.Job, payload)
        nodes = _read_nodes(message.nodes)
        if not is_name(identity) or len(self.jobs) > 10 * hostlist.MAX_NODES:
            raise Malformed("a job has no id, or is one too many")
        before = self.jobs.pop(identity, [])
        for node in before:
            del self._jobs_on[node][identity]
        words = (message.name, message.user, message.partition, message.squeue_id)
        job = ScheduledJob(identity, *(clean(text, 100) for text in words))
        for node in nodes:
            self._jobs_on[node][identity] = job
        if payload:
            self.jobs[identity] = nodes
        self._pods.pop(identity, None)
        if message.pods:
            self._pods[identity] = frozenset(message.pods)
        self.job_starts_unix_s.pop(identity, None)
        if started_unix_s := number(message, "started_unix_s"):
            self.job_starts_unix_s[identity] = started_unix_s
        return {*before, *nodes}


def _read_states(nodes_by_state: Mapping[str, str]) -> dict[str, str]:
    if len(nodes_by_state) > _MAX_STATES:
        raise Malformed("the scheduler's nodes have too many states")
    states: dict[str, str] = {}
    for word, nodes in nodes_by_state.items():
        states |= dict.fromkeys(_read_nodes(nodes), clean(word, 32))
    return states


def _read_nodes(listed: str) -> list[str]:
    try:
        return hostlist.nodes(listed)
    except RailwatchError as error:
        raise Malformed(str(error)) from None
