"""One thing that needs a person: a node, a switch, a link or a shared cause, and what it costs.

`ranking.py` finds the problems and puts them in order. Their words are made only when they are shown.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from functools import cached_property

from railwatch.faults import check_rules, job_rules, leads, link_rules
from railwatch.faults.fleet_rules import NODE_LOST
from railwatch.faults.model import Fault, Notice
from railwatch.fleet.annotations import ScheduledJob
from railwatch.fleet.job_faults import concerned, without_bystanders
from railwatch.fleet.node import Node
from railwatch.util.names import FLEET, natural, place_name
from railwatch.util.text import capitalized, counted
from railwatch.wire import enums

# Counting the devices of more nodes than this would delay a key. Such a problem is given in nodes.
_MOST_NODES_COUNTED = 512
# As the rules write it in a command.
_DRAIN_FIRST = re.compile(r"^Drain the node[.,]? (?:and |[Tt]hen )?(.)")
_ANY_NODE = re.compile(r"\bNODE\b")
_END_THE_PODS = (
    "Already out of service, but pods are still running: wait for them to end, or delete them. "
    "A server's pods never end. `kubectl get pods -A --field-selector spec.nodeName=NODE` lists them. "
    "`kubectl drain NODE --ignore-daemonsets` evicts them, and cordons the node."
)
# For the faults whose summaries are too long for a row of a list.
_TITLES = {
    NODE_LOST.code: "The node stopped reporting",
    job_rules.STALLED.code: "The job is stalled",
    job_rules.FIRST_TO_FAIL.code: "First to fail in several jobs",
    link_rules.DOWN.code: link_rules.DOWN.summary,
    link_rules.FLAPPING.code: link_rules.FLAPPING.summary,
    link_rules.CONGESTED.code: link_rules.CONGESTED.summary,
    link_rules.ERRORS.code: "The link has rising errors",
    link_rules.DEGRADED.code: "The link is below its rate",
    link_rules.NODE_ERRORS.code: "The cable has rising errors",
    link_rules.SWITCH_DOWN.code: "The switch is down",
    check_rules.SLOW_SWITCH.code: "The switch tested slow",
    check_rules.SLOW_LINK.code: "The link tested slow",
}


class ProblemKind(StrEnum):
    NODE = "node"
    SWITCH = "switch"
    LINK = "link"
    # A file server, a silent block, or a fault of Railwatch itself.
    SHARED = "shared"


class Effect(StrEnum):
    """What a problem does to the accelerators that it affects."""

    # One failed accelerator keeps jobs off its whole node.
    UNUSABLE = "unusable"
    UNKNOWN = "unknown"
    IMPAIRED = "impaired"
    SLOWED = "slowed"
    STALLED = "stalled"
    AT_RISK = "at risk"
    # In maintenance, or drained with no fault.
    OUT = "out"


class Priority(IntEnum):
    """Problems are ranked by this first, and then by their impact."""

    # Jobs or capacity suffer now.
    LOSS = 0
    WARNING = 1
    ACKED = 2
    # Someone has taken the node out of service on purpose.
    PLANNED = 3


@dataclass(eq=False)
class Problem:
    """If it has a fault that pages, it is that incident."""

    kind: ProblemKind
    # The name of the node, the switch, the link or the cause.
    subject: str
    # It stays the same while the problem lasts.
    key: str
    effect: Effect
    # The lead comes first, and none is an info fault. A node that is unknown or out may have none.
    faults: tuple[Fault, ...]
    # The nodes that it affects.
    nodes: frozenset[str]
    # By name, at least those nodes.
    fleet: Mapping[str, Node] = field(repr=False)
    # The nodes' faults that a switch or a shared cause explains.
    symptoms: tuple[Fault, ...] = ()
    # Set if only this rail of the nodes is affected.
    rail: str = ""

    @property
    def lead(self) -> Fault | None:
        return self.faults[0] if self.faults else None

    @cached_property
    def cause(self) -> Fault | None:
        """The lead, unless the problem is the node's own state: it is out on purpose, or is not known."""
        node = self.node
        if self.effect is Effect.OUT or self.lead is None:
            return None
        is_unknown = node and self.effect is Effect.UNKNOWN and self.lead.code != NODE_LOST.code
        # An ack of an earlier warning says nothing of why a node that still reports cannot be read.
        if node and is_unknown and (not node.live or node.unread_sources):
            return None
        return self.lead

    @property
    def node(self) -> Node | None:
        return self.fleet[self.subject] if self.kind is ProblemKind.NODE else None

    @cached_property
    def ack(self) -> Notice | None:
        return leads.ack_of(self.faults) if self.cause else None

    @cached_property
    def priority(self) -> Priority:
        if self.effect is Effect.OUT:
            return Priority.PLANNED
        if self.ack:
            return Priority.ACKED
        return Priority.WARNING if self.effect is Effect.AT_RISK else Priority.LOSS

    @cached_property
    def is_incident(self) -> bool:
        """A held fault pages no one, and nor does a node in maintenance."""
        return self.effect is not Effect.OUT and any(not fault.hold for fault in self.faults)

    @cached_property
    def since_unix_s(self) -> float | None:
        """When its earliest fault began."""
        return min((fault.first_seen_unix_s for fault in self.faults), default=None)

    @property
    def place(self) -> str:
        """Such as node4/gpu1, or a switch's name."""
        if self.cause and self.node:
            return place_name(self.subject, self.cause.device)
        return self.subject

    @cached_property
    def title(self) -> str:
        """What is wrong in a few words, without the place."""
        node = self.node
        if node and self.effect is Effect.OUT:
            if notice := node.maintenance:
                return f"In maintenance: {notice.note}" if notice.note else "In maintenance"
            return capitalized(node.annotations.out)
        if node and not self.cause:
            return capitalized(node.reason or node.health)
        return title_of(self.faults[0].code, self.faults[0].summary)

    @property
    def summary(self) -> str:
        """What is wrong in full, with the measured values."""
        return self.cause.summary if self.cause else self.title

    @property
    def general_step(self) -> str:
        """The next step of any problem like it, with NODE for a node's name."""
        node = self.node
        if node is None:
            return self.faults[0].next_step
        if self.effect is Effect.OUT:
            if node.maintenance:
                return "After the repair, run `railwatch maintenance end NODE`."
            if step := node.annotations.step_outside_railwatch:
                return step
            return "When the work on it is done, check the node and return it to service."
        if self.cause:
            return _after_drain(self.cause, node)
        return "Run `railwatch doctor` on the node." if node.live else NODE_LOST.next_step

    @cached_property
    def next_step(self) -> str:
        return _named(self.general_step, self.subject) if self.node else self.general_step

    @cached_property
    def jobs(self) -> list[ScheduledJob]:
        """Those that run on its nodes, unless they are known to hold only other accelerators."""
        hit = (
            job for node in self._known for job in without_bystanders(self.faults, node, node.current_jobs)
        )
        jobs = concerned(self.lead, hit)
        return sorted(jobs, key=lambda job: (natural(job.id), job))

    @cached_property
    def extent(self) -> str:
        """Such as "128 GPUs slowed". It is in nodes if their accelerators are not known, or are too many."""
        if not self.nodes:
            return ""
        amount = counted(len(self.nodes), "node")
        if len(self.nodes) <= _MOST_NODES_COUNTED and len(self._known) == len(self.nodes):
            counts = [node.accelerators_and_rails[0] for node in self._known]
            if all(counts):
                amount = counted(sum(counts), _accelerator_noun(self.fleet[min(self.nodes)]))
        return f"{amount} {self.effect}"

    @cached_property
    def impact(self) -> str:
        """Such as "8 GPUs unusable, job 88121". Empty if it affects no known node."""
        return f"{self.extent}, {self.job_words}" if self.job_words else self.extent

    @cached_property
    def job_words(self) -> str:
        """Such as "job 88121" or "3 jobs". Empty if there is none, or if the nodes are too many to ask."""
        if len(self.nodes) > _MOST_NODES_COUNTED or not self.jobs:
            return ""
        return f"job {self.jobs[0].shown_id}" if len(self.jobs) == 1 else counted(len(self.jobs), "job")

    @cached_property
    def _known(self) -> list[Node]:
        return [self.fleet[name] for name in self.nodes if name in self.fleet]


def title_of(code: str, summary: str) -> str:
    """A fault in few enough words for a row of a list."""
    return _TITLES.get(code, summary)


def next_step(fault: Fault, node: Node) -> str:
    """The fault's next step, with the node's name in its commands."""
    return fault.next_step if fault.node == FLEET else _named(_after_drain(fault, node), node.name)


def _after_drain(fault: Fault, node: Node) -> str:
    """If the next step begins with a drain that has been done, it says so first."""
    if not (fault.drains and node.annotations.stays_out):
        return fault.next_step
    rest = _DRAIN_FIRST.sub(lambda match: match[1].upper(), fault.next_step)
    if node.has_pods_to_end:
        return f"{_END_THE_PODS} {rest}"
    if node.jobs:
        return f"Already out of service, but a job is still running: wait for it to end. {rest}"
    return f"Already out of service: no drain is needed. {rest}"


def _named(step: str, node: str) -> str:
    return _ANY_NODE.sub(lambda _: node, step)


def _accelerator_noun(node: Node) -> str:
    kind = next(device.kind for device in node.status.devices if device.kind in enums.ACCELERATOR_KINDS)
    return enums.KIND.from_wire[kind].upper()
