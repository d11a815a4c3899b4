"""The options and help of `railwatch job`."""

import re
from os.path import exists, isdir
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from railwatch.errors import RailwatchError
from railwatch_tui.cli import profiles
from railwatch_tui.cli.options import AsJson, BrokerUrl, ConfigFile, settings_of
from railwatch_tui.cli.sections import listed_by_task

_SLURM_ID = re.compile(r"[0-9]+(?:[_+][0-9]+)?")
_SUFFIXES = r"\.(?:out|err|log|txt|std(?:out|err)|[oe][0-9]+|json|pkl|pickle|t?gz$)"
_FILE_NAME = re.compile(rf"/|{_SUFFIXES}\b")
_SUFFIX = re.compile(rf"{_SUFFIXES}(?![\w-])")
_TASKS = {
    "Running and ended jobs": ("list", "why", "stacks"),
    "Find the straggler in a profile": ("summary", "view", "grid", "compare", "timeline", "strategy"),
    "Inspect one rank of a profile": ("rank", "compute", "communication"),
    "Mixture-of-experts load": ("experts", "model", "import-experts"),
    "From inside a job that can recover from faults": ("register", "report", "done", "end"),
}

job = typer.Typer(
    help="""Find out why a job died, hangs or is slow, or register a job.

    \b
    Examples:
      railwatch job list
      railwatch job why 88121
      railwatch job why slurm-88121.out
      railwatch job summary ./profile
    """,
    no_args_is_help=True,
    cls=listed_by_task(_TASKS),
)
job.command()(profiles.summary)
job.command()(profiles.view)
job.command("rank")(profiles.one_rank)
job.command()(profiles.compute)
job.command()(profiles.communication)
job.command()(profiles.strategy)
job.command()(profiles.grid)
job.command()(profiles.compare)
job.command()(profiles.timeline)
job.command()(profiles.experts)
job.command()(profiles.model)
job.command("import-experts")(profiles.import_experts)

JobId = Annotated[str | None, Argument(metavar="[JOB]", help="The job's ID.  [default: $SLURM_JOB_ID]")]
Devices = Annotated[
    list[str] | None,
    Option(
        "--devices",
        "--device",
        metavar="LIST",
        help="The job's devices on this node, such as 0-3 or gpu0,gpu1.",
    ),
]
Ranks = Annotated[
    list[int] | None,
    Option("--rank", metavar="N", help="Name a device by its rank in the job's rank table. Repeatable."),
]
JobSocket = Annotated[
    Path | None,
    Option(
        "--socket",
        metavar="PATH",
        help="The agent's job socket.  [default: $RAILWATCH_JOB_SOCKET, or /run/railwatch/jobs.sock]",
    ),
]


@job.command("list")
def list_jobs(
    context: typer.Context, as_json: AsJson = False, config: ConfigFile = None, broker: BrokerUrl = None
) -> None:
    """List the running jobs, and the health of their nodes.

    \b
    Example:
      railwatch job list
    """
    from railwatch_tui.commands import job_list

    raise typer.Exit(job_list.list_all(settings_of(context), as_json))


@job.command()
def why(
    context: typer.Context,
    targets: Annotated[
        list[str],
        Argument(
            metavar="[JOBID] [PATH]...",
            help="A job's ID, its logs and flight-recorder dumps, or both. A path may be a folder, or - for "
            "standard input.",
        ),
    ],
    record: Annotated[
        bool, Option("--record", help="The job has failed: give the monitor the verdict, for the Jobs view.")
    ] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Find out why a job died, hangs or is slow.

    With a job's ID, it joins the job's output with the faults of its nodes. For a running job, it also ranks
    the devices that may be slowing it. With paths alone, it needs no cluster.

    \b
    Examples:
      railwatch job why 88121
      railwatch job why slurm-88121.out
      railwatch job why team-a.llama
      railwatch job why 88121 ./logs ~/.cache/torch
    """
    from railwatch.util.names import is_name, typed_job_id

    first, *others = targets
    # A folder is often named for its job, and ./88121 names that. Without Slurm, a job can be "train.py".
    is_path = (
        first == "-" or bool(_FILE_NAME.search(first)) or isdir(first) or (exists(first) and "." not in first)
    )
    # A Kubernetes job can be team-a/llama, or team-a.log-parser.
    is_namespaced = is_name(typed_job_id(first)) and not _SUFFIX.search(first) and not exists(first)
    is_id = bool(_SLURM_ID.fullmatch(first)) or is_namespaced or not is_path
    if is_id:
        from railwatch_tui.commands import job_why

        raise typer.Exit(job_why.why(settings_of(context), first, [*map(Path, others)], record, as_json))
    if record:
        raise RailwatchError("--record needs the job's ID before the paths")
    from railwatch_tui.commands import job_verdict

    raise typer.Exit(job_verdict.from_files([*map(Path, targets)], as_json))


@job.command()
def stacks(
    context: typer.Context,
    job_id: Annotated[str, Argument(metavar="JOBID", help="The ID of a running job.")],
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Show where a running job's processes are, the odd one first.

    It reads their Python stacks without pausing them. It needs an operator's certificate, and
    railwatch-stacks.socket on the nodes.

    \b
    Example:
      railwatch job stacks 88121
    """
    from railwatch_tui.commands import job_why

    raise typer.Exit(job_why.stacks(settings_of(context), job_id, as_json))


@job.command()
def register(
    context: typer.Context,
    job_id: JobId = None,
    devices: Devices = None,
    rank_table: Annotated[
        Path | None, Option(metavar="FILE", help="Take the devices from this HCCL rank table (hccl.json).")
    ] = None,
    server: Annotated[
        str | None,
        Option(
            metavar="ID",
            help="This node's server_id in the rank table.  [default: found by host name or address]",
        ),
    ] = None,
    rank: Annotated[
        int | None, Option(metavar="N", help="Find this node in the rank table by one of its ranks.")
    ] = None,
    tolerant: Annotated[
        bool,
        Option(
            "--tolerant/--not-tolerant",
            help="Whether the job can recover from a fault by itself. Only a tolerant job can delay a drain.",
        ),
    ] = True,
    user: Annotated[
        str | None, Option(metavar="NAME", help="The job's owner, when root registers the job.")
    ] = None,
    socket: JobSocket = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Tell this node's agent which devices a job uses.

    If the job then reports a fault that it can recover from, Railwatch delays the drain of the node. Without
    --devices or --rank-table, the job gets the devices on which its user has a process.

    \b
    Examples:
      railwatch job register --devices 0-7
      railwatch job register 88121 --devices gpu0,gpu1
    """
    from railwatch_tui.commands import job_register

    options = job_register.JobOptions(settings_of(context), job_id, socket, as_json)
    raise typer.Exit(job_register.register(options, devices or [], rank_table, server, rank, tolerant, user))


@job.command()
def report(
    context: typer.Context,
    job_id: JobId = None,
    devices: Devices = None,
    ranks: Ranks = None,
    socket: JobSocket = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Report that the job hit a fault and is recovering.

    Without --devices or --rank, the report covers all of the job's devices.

    \b
    Example:
      railwatch job report 88121 --device 1
    """
    from railwatch_tui.commands import job_register

    options = job_register.JobOptions(settings_of(context), job_id, socket, as_json)
    named = job_register.names(devices or [])
    raise typer.Exit(
        job_register.call(options, "is recovering", lambda client: client.report(named, ranks or []))
    )


@job.command()
def done(
    context: typer.Context,
    job_id: JobId = None,
    devices: Devices = None,
    ranks: Ranks = None,
    socket: JobSocket = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Report that the job has recovered from the fault.

    \b
    Example:
      railwatch job done 88121
    """
    from railwatch_tui.commands import job_register

    options = job_register.JobOptions(settings_of(context), job_id, socket, as_json)
    named = job_register.names(devices or [])
    raise typer.Exit(
        job_register.call(options, "has recovered", lambda client: client.done(named, ranks or []))
    )


@job.command("end")
def end_job(
    context: typer.Context,
    job_id: JobId = None,
    socket: JobSocket = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Tell this node's agent that the job has ended.

    Otherwise, the agent forgets the job ten minutes after its last process has ended.

    \b
    Example:
      railwatch job end 88121
    """
    from railwatch_tui.commands import job_register

    options = job_register.JobOptions(settings_of(context), job_id, socket, as_json)
    raise typer.Exit(job_register.call(options, "has ended", lambda client: client.end()))
