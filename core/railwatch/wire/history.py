"""The monitor's history: the JSON of each record in history.db, and the answer to GetHistory.

Records are kept for months, so a field may be added only with a default. Times are in RFC 3339. A time that
a node gave may be any text.
"""

from enum import StrEnum

from msgspec import UNSET, Struct, UnsetType

from railwatch.faults.model import Action, Severity
from railwatch.faults.parts import Part
from railwatch.wire.incidents import JobDocument
from railwatch.wire.verdicts import JobVerdict


class Availability(StrEnum):
    AVAILABLE = "available"
    DOWN = "down"
    UNKNOWN = "unknown"


# In place of a cause: its agent has fallen silent, and the node is not yet known to be down.
SILENT = "silent"


class Condition(Struct, frozen=True):
    """What the monitor knew of a node for a while."""

    availability: Availability
    # What began its outage: a fault's code, or a cause in `reliability.model`. Unknown time within an outage
    # keeps it.
    cause: str = ""
    health: str = "unknown"
    maintenance: bool = False
    # Only if the scheduler had it out of service: its state there, and the reason that was given.
    scheduler_state: str = ""
    scheduler_reason: str = ""
    accelerators: int = 0


class Span(Struct):
    """A time in which a node's condition did not change. A node's spans meet, and never overlap."""

    node: str
    start_unix_s: float
    end_unix_s: float
    condition: Condition


class FaultRecord(Struct):
    """One occurrence of a fault."""

    node: str
    id: str
    device: str
    code: str
    severity: str
    summary: str
    first_seen: str
    simulated: bool
    evidence: list[str]
    cleared: str | None
    # Version 0.1.0 recorded none of the rest. `severity` is the worst that the fault has had.
    part: Part | None = None
    action: str | None = None
    # Whether it ever made its node unfit for jobs.
    drain: bool | None = None
    # An `Ending`. Null while the fault is open, and if its agent does not say.
    ending: str | None = None
    # Those that were on the node when the fault began, but for the bystanders.
    jobs: list[JobDocument] = []
    # The ids of the jobs on the node that were known to hold only other accelerators.
    bystanders: list[str] = []

    @property
    def occurrence(self) -> str:
        return f"{self.id} {self.first_seen}"

    @property
    def hits_jobs(self) -> bool:
        return self.severity == Severity.CRITICAL or self.action == Action.RESTART_JOB


class IncidentRecord(Struct):
    id: str
    subject: str
    code: str
    severity: str
    summary: str
    node_count: int
    jobs: list[JobDocument]
    since: str
    simulated: bool
    cleared: str | None
    # A hostlist of every node that it has had. Version 0.1.0 did not record it.
    nodes: str = ""
    # The id of the wider incident that this one was grouped into.
    folded_into: str | None = None


class JobRecord(Struct, kw_only=True):
    """One start of a job. A job that is requeued has one for each start."""

    id: str
    # As the scheduler's users know an array's task, such as 120_3.
    squeue_id: str | None = None
    name: str | None = None
    user: str | None = None
    partition: str | None = None
    # A hostlist.
    nodes: str
    started: str
    # Null while it runs, and if the monitor missed its end.
    ended: str | None = None
    # "running", "unknown" if the monitor missed its end, "requeued", or the scheduler's
    # word in lower case, such as "completed", "failed", "node_fail", "timeout" or "cancelled".
    state: str = "running"
    # Only if its end is unknown: when it was last seen running.
    last_seen: str | None = None
    simulated: bool = False
    # The files that have its output. They are recorded only for a job that did not complete.
    outputs: list[str] = []
    # Only among `ended_jobs`.
    verdict: JobVerdict | UnsetType = UNSET


class PartRecord(Struct):
    """A part's stay in one slot, with one firmware."""

    node: str
    device: str
    part: Part
    since: str
    # Null while it is there.
    until: str | None


class CorrectedErrorsRecord(Struct):
    """One device's errors of one kind in one day."""

    # In UTC, such as 2027-01-02.
    day: str
    node: str
    device: str
    # "ecc", "remapped_rows", "pcie" or "link".
    kind: str
    count: int


class VerdictRecord(Struct):
    kind: str
    id: str
    summary: str


class Untested(Struct):
    # A hostlist.
    nodes: str
    reason: str


class RunKind(StrEnum):
    CHECK = "check"
    PROBE = "probe"
    TRAFFIC = "traffic"


class RunRecord(Struct):
    """A run as a whole, or with `node` and `status`, one node's part in a check."""

    id: str
    title: str
    leader: str
    time: str
    outcome: str | None
    simulated: bool
    node: str | None
    status: str | None
    verdicts: list[VerdictRecord]
    # Version 0.1.0 recorded neither.
    untested: list[Untested] | UnsetType = UNSET
    # A RunKind, or a kind that a later version has added.
    kind: str | UnsetType = UNSET

    @property
    def is_check(self) -> bool:
        """A record without a kind has an outcome only if it is of a check."""
        return self.kind == RunKind.CHECK if self.kind else bool(self.outcome)


class ActKind(StrEnum):
    ACK = "ack"
    CLEAR = "clear"
    MAINTENANCE_START = "maintenance-start"
    MAINTENANCE_END = "maintenance-end"
    MAINTENANCE_EXPIRY = "maintenance-expiry"
    DRAIN = "drain"
    RETURN = "return"
    RETIRE = "retire"
    FABRIC_ACCEPT = "fabric-accept"
    # Also every act that version 0.1.0 recorded.
    OTHER = "other"


class BySource(StrEnum):
    """Where an act's `by` came from, and so how far it can be trusted."""

    # The name in a person's own certificate.
    CERTIFICATE = "certificate"
    # The user that the scheduler names.
    SCHEDULER = "scheduler"
    # No person: the monitor, an agent or the prolog.
    RAILWATCH = "railwatch"
    # What the client said. Nothing proves it.
    DECLARED = "declared"


class ActRecord(Struct):
    """An act: something that a person, or Railwatch itself, did to a node or a fault."""

    time: str
    node: str | None
    # A phrase that says all of it but who and when.
    what: str
    by: str
    # An ActKind, or a kind that a later version has added.
    kind: str = ActKind.OTHER
    # A BySource.
    by_source: str = BySource.DECLARED
    # The note or the reason.
    why: str = ""
    # Of the fault that was acked or cleared, or that the node was drained for.
    code: str | None = None
    device: str | None = None
    # When an ack or a maintenance is to expire.
    until: str | None = None
    simulated: bool = False

    @property
    def who(self) -> str:
        """`by`, for a person to read."""
        return f"{self.by} (unverified)" if self.by_source == BySource.DECLARED else self.by


class RecurringFault(Struct):
    node: str
    device: str
    code: str
    summary: str
    times: int
    last: str


class NodeReadings(Struct):
    """Ten minutes of one node: the maximum temperature and errors, and the mean load and traffic."""

    time: str
    hottest_c: float | None
    utilisation_percent: float | None
    tx_bytes_per_s: float | None
    recent_errors: float | None


class SwitchReadings(Struct):
    """A period of one switch, which ends at `time`: its mean load, and its worst loss and errors."""

    switch: str
    time: str
    # Shares of its uplinks' capacity.
    uplinks_load: float | None
    uplinks_lost: float | None
    # The sum for all its links.
    errors_per_min: float | None


class LinkErrorsRecord(Struct):
    """A link whose error counters rose."""

    link: str
    first: str
    last: str
    # In how many periods of ten minutes they rose.
    periods: int
    # The highest rate.
    errors_per_min: float


class Unseen(Struct):
    """A time in which the monitor saw nothing."""

    since: str
    until: str


class History(Struct):
    # By table, the rows that were too old or too many.
    dropped: dict[str, int]
    # Whether any list is truncated, which only GetHistory does.
    cut: bool
    faults: list[FaultRecord]
    incidents: list[IncidentRecord]
    runs: list[RunRecord]
    actions: list[ActRecord]
    repeats: list[RecurringFault]
    # Only if exactly one node was asked for.
    readings: list[NodeReadings]
    simulated: bool = False
    # Only for the whole fleet: each switch over the whole period, worst first.
    switches: list[SwitchReadings] = []
    # Only if a switch was asked for: each ten minutes of it.
    switch_readings: list[SwitchReadings] | UnsetType = UNSET
    link_errors: list[LinkErrorsRecord] = []
    # The period, by the monitor's clock. Null from version 0.1.0, which has none of the next four either.
    since: str | None = None
    until: str | None = None
    # Whether the period ended before now.
    is_past: bool = False
    # The job that was asked for, or else those that a fault affected.
    jobs: list[JobRecord] = []
    unseen: list[Unseen] = []
    # Only if that is within the period, or after it: when the monitor's record of its watching begins.
    watched_since: str | UnsetType = UNSET
    # Only if exactly one node was asked for: the parts that it had.
    parts: list[PartRecord] = []
    # How many records are left out because this version cannot read them. Only if there are any.
    unreadable: int | UnsetType = UNSET
    # Only in the monitor's answer: the nodes asked for that it has never known.
    unknown_nodes: list[str] | UnsetType = UNSET
    # Only if they were asked for: the fleet's jobs that ended last, newest first.
    ended_jobs: list[JobRecord] | UnsetType = UNSET
    # Only in what `railwatch history` prints, which takes them out of `faults`.
    test_pages: list[FaultRecord] | UnsetType = UNSET
