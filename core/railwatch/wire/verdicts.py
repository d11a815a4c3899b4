"""Why a job failed or hangs. The history keeps these, so a field may be added only with a default."""

import re
from enum import StrEnum

from msgspec import Struct, field
from msgspec.structs import replace

from railwatch.util.names import place_name


class FailureClass(StrEnum):
    HARDWARE = "hardware"
    NETWORK = "network"
    APPLICATION = "application"
    MEMORY = "memory"
    SCHEDULER = "scheduler"
    CONFIGURATION = "configuration"
    UNKNOWN = "unknown"
    NONE = "none"


class Confidence(StrEnum):
    # A program or a fault states the cause.
    HIGH = "high"
    # It is inferred, or the evidence has other, rarer causes.
    MEDIUM = "medium"
    LOW = "low"


class JobVerdict(Struct, kw_only=True, frozen=True):
    failure_class: FailureClass = field(name="class")
    # It quotes no message of the job's, since everyone who sees the fleet may see it.
    summary: str
    # Those that started the failure.
    ranks: list[int] = []
    node: str | None = None
    device: str | None = None
    confidence: Confidence
    evidence: list[str] = []
    # For the job's owner.
    next_step: str
    operator_step: str
    # Whether a faulty node could have caused it. It then counts toward `first-to-fail`.
    suspects_node: bool = False

    @property
    def place(self) -> str:
        return place_name(self.node, self.device) if self.node else ""

    def filled_in(self, job_id: str = "JOBID") -> "JobVerdict":
        """With the node's name and the job's id in the commands of its steps."""
        names = {"NODE": self.node or "NODE", "JOBID": job_id}

        def filled(step: str) -> str:
            if not self.node:
                step = step.replace("history NODE", "history --job JOBID")
            return re.sub(r"\b(?:NODE|JOBID)\b", lambda match: names[match[0]], step)

        return replace(self, next_step=filled(self.next_step), operator_step=filled(self.operator_step))

    @property
    def headline(self) -> str:
        where = f"{self.place}: " if self.place else ""
        return f"{self.failure_class}: {where}{self.summary}"
