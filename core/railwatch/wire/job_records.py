"""What the monitor knows of one job: its answer to GetJob, and the verdicts that it keeps."""

from msgspec import Struct

from railwatch.util.names import place_name
from railwatch.wire.history import FaultRecord, JobRecord
from railwatch.wire.verdicts import JobVerdict


class FileVerdict(Struct):
    """What a job's logs and dumps showed."""

    verdict: JobVerdict
    # When its first error was printed, if that is known.
    error_unix_s: float | None = None


class StuckProcess(Struct, frozen=True):
    node: str
    # Its accelerator, or "".
    device: str
    pid: int
    name: str
    # "stopped", or "in uninterruptible sleep".
    state: str

    def __str__(self) -> str:
        return f"{place_name(self.node, self.device)}: process {self.pid} ({self.name}) is {self.state}"


class Stall(Struct):
    """What `job-stalled` found, as data."""

    # When the last of its nodes stood still.
    since_unix_s: float
    accelerators: int
    # The first few.
    stuck: list[StuckProcess]
    # How many nodes have such a process.
    stuck_nodes: int


class JobFacts(Struct):
    # Its latest start.
    job: JobRecord
    # By the monitor's clock.
    now_unix_s: float
    # Those that were open in its last minutes: its nodes', and those of the links that they use.
    faults: list[FaultRecord] = []
    # A hostlist of its nodes whose health was unknown at some time in those minutes.
    unwatched: str = ""
    # How long those minutes are. None if they are its whole run.
    covered_s: float | None = None
    # Only one from which it has not recovered.
    stall: Stall | None = None
    # From an earlier `job why --record`, without its evidence.
    recorded: FileVerdict | None = None
