"""What the monitor knows of one job: its answer to GetJob, and the verdicts that it keeps."""

from msgspec import Struct

from railwatch.wire.history import FaultRecord, JobRecord
from railwatch.wire.verdicts import JobVerdict


class FileVerdict(Struct):
    """What a job's logs and dumps showed."""

    verdict: JobVerdict
    # When its first error was printed, if that is known.
    error_unix_s: float | None = None


class JobFacts(Struct):
    # Its latest start.
    job: JobRecord
    # By the monitor's clock.
    now_unix_s: float
    # Those that were open in its last minutes: its own, its nodes', and those of the links that they use.
    faults: list[FaultRecord] = []
    # A hostlist of its nodes whose health was unknown at some time in those minutes.
    unwatched: str = ""
    # From an earlier `job why --record`, without its evidence.
    recorded: FileVerdict | None = None
