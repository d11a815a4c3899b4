"""What Railwatch needs of a job scheduler. Draining, returning and reserving see only these types."""

from collections.abc import Container, Sequence
from typing import NamedTuple, Protocol

from railwatch.fleet.annotations import ScheduledJob

# Begins the reason of every drain that Railwatch makes. Schedulers store it, so it never changes.
TAG = "railwatch: "
# A reservation must end by itself after this long, in case both its leader and the monitor die.
RESERVED_S = 180
# The states of a job that has not ended. One that is changing is being set up or cleaned up.
WAITING = "waiting"
CHANGING = "changing"
RUNNING = "running"


def setting(scheduler_name: str, key: str) -> str:
    """A config key of the policy, for a message. Each scheduler's table has its name."""
    return f"{scheduler_name.lower()}.{key}"


class NodeState(NamedTuple):
    """A node as its scheduler sees it. With no flag set, it is in service and busy."""

    # The scheduler's own word for the state, and any marks that it appends. Only for display.
    word: str
    marks: str = ""
    # Why it is out of service. A scheduler may keep the reason after the node has returned.
    reason: str = ""
    # When the reason was set, in whole seconds of the scheduler's clock.
    reason_unix_s: float = 0.0
    # It has no job, and could start one now.
    idle: bool = False
    # It has no job, and is kept free for one that is waiting.
    planned: bool = False
    # It gets no new job until a person or a program returns it.
    out: bool = False
    # It is drained, its last job has ended, and no reboot or power change is pending.
    empty: bool = False
    # It is drained, and still has a job.
    draining: bool = False
    # The scheduler has marked it down, so it has no job.
    down: bool = False
    # It is out only because it does not respond, and may get jobs as soon as it does.
    unreachable: bool = False
    # Someone keeps jobs off it by a means that is apart from a drain, and that Railwatch never undoes.
    cordoned: bool = False
    # It is rebooting, powering up or down, being upgraded or being removed.
    changing: bool = False
    # It is drained, with a reason that begins with TAG.
    ours: bool = False
    # It is empty and responds, so `Scheduler.resume` would return it to service.
    can_resume: bool = False
    # Who set the reason, if the scheduler knows.
    reason_user: str = ""
    # The scheduler can reach it.
    responds: bool = True
    # It has registered with less than the scheduler expects of it, such as too few GPUs.
    invalid: bool = False
    # How many of its accelerators jobs hold. Zero if the scheduler does not count them.
    allocated_accelerators: int = 0
    # The scheduler's words for other reasons that keep it out, besides `word`.
    also: tuple[str, ...] = ()

    @property
    def shown(self) -> str:
        return self.word + self.marks

    @property
    def needs_no_drain(self) -> bool:
        """It stays out until someone returns it. A cordon or an upgrade may end at any time."""
        may_return = self.unreachable or ((self.cordoned or self.changing) and not self.reason)
        return self.out and not may_return

    @property
    def has_stale_tag(self) -> bool:
        return not self.out and self.reason.startswith(TAG)

    def outage(self, scheduler_name: str) -> str:
        """Its state and reason in a line, or nothing if it is in service."""
        if not self.out:
            return ""
        state = f"{' and '.join((self.word, *self.also))} in {scheduler_name}"
        return f"{state}: {self.reason}" if self.reason else state


class ListedJob(NamedTuple):
    """A job as its scheduler lists it. One that is waiting or changing has only its id and its state."""

    job: ScheduledJob
    # A hostlist.
    nodes: str = ""
    started_unix_s: float = 0.0
    ended_unix_s: float | None = None
    # Once it has ended, the scheduler's word in lower case.
    state: str = RUNNING
    # Under Kubernetes, the `namespaced_id` of each pod that is running. An agent knows only those.
    pods: tuple[str, ...] = ()


class Reservation(NamedTuple):
    """Nodes that are kept from ordinary jobs, now or later."""

    name: str
    start_unix_s: float
    nodes: list[str]
    # The run that Railwatch made it for. None if it is someone else's.
    run_id: str | None = None


class Scheduler(Protocol):
    """Each coroutine raises RailwatchError if the scheduler refuses, or does not answer in time."""

    @property
    def name(self) -> str:
        """As messages show it, such as "Slurm"."""

    @property
    def drains_at_once(self) -> int:
        """How many calls of `drain` may be under way."""

    def resume_command(self, node: str) -> str:
        """What a person runs to return a drained node to service."""

    async def nodes(self) -> dict[str, NodeState]: ...

    async def jobs(self, listed: Container[str]) -> list[ListedJob]:
        """All that it knows of, also those that have lately ended, with their nodes that are `listed`."""

    async def outputs(self, jobs: Sequence[ScheduledJob]) -> dict[str, list[str]]:
        """By id, where the jobs write their output, if it knows: paths, or entries of `wire.pod_logs`."""

    async def drain(self, node: str, reason: str) -> None:
        """Stops new jobs from starting on the node. Running jobs continue."""

    async def undrain(self, node: str) -> None:
        """Takes back a drain, and nothing else."""

    async def resume(self, node: str) -> None:
        """Returns a repaired node to service, even if its reboot has also marked it down."""

    async def remove_tag(self, nodes: Sequence[str]) -> None:
        """Removes Railwatch's old reason from nodes that are back in service."""

    async def reservations(self) -> list[Reservation]: ...

    async def reserve(self, run_id: str, nodes: Sequence[str]) -> dict[str, str]:
        """Keeps jobs off the nodes for RESERVED_S. Returns those that it could not get, and why."""

    async def prolong(self, run_id: str, only: Sequence[str] = ()) -> None:
        """Renews a run's reservation for RESERVED_S. `only` is the nodes to keep, if not all."""

    async def unreserve(self, run_id: str) -> None: ...
