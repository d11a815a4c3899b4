"""The options and help of `railwatch job`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from railwatch_tui.cli.options import AsJson, BrokerUrl, ConfigFile, settings_of

job = typer.Typer(
    help="Find what slows a job, and tell agents of one that survives faults.", no_args_is_help=True
)

Folder = Annotated[Path, Argument(metavar="DIR", help="As the profiler left it, or one trace.")]
Step = Annotated[int | None, Option(metavar="N", help="By default all, summed.")]
Rank = Annotated[int, Argument(metavar="RANK")]
OpOrder = Annotated[str, Option(metavar="KEY", help="duration, start, gap, name or type.")]
Page = Annotated[int, Option(metavar="N")]
PageSize = Annotated[int, Option(metavar="N", help="Up to 1,000.")]
Dimension = Annotated[str, Option(metavar="AXIS", help="The finest one shown: tp, cp, pp or dp.")]
By = Annotated[str, Option(metavar="MEASURE", help="Such as computing, exposed, free or bubble.")]
Nodes = Annotated[str | None, Option(metavar="HOSTLIST", help="Those that it ran on, in the ranks' order.")]
RankTable = Annotated[Path | None, Option(metavar="FILE", help="Or HCCL's hccl.json.")]
JobId = Annotated[str | None, Option("--job", metavar="ID", help="Or its id, while it runs.")]
OwnJobId = Annotated[str | None, Argument(metavar="[JOB]", help="[default: $SLURM_JOB_ID]")]
Devices = Annotated[
    list[str] | None, Option("--devices", "--device", metavar="LIST", help="Such as 0-3 or gpu0,gpu1.")
]
Ranks = Annotated[list[int] | None, Option("--rank", metavar="N", help="Of its rank table. Repeatable.")]
JobSocket = Annotated[
    Path | None, Option("--socket", metavar="PATH", help="[default: $RAILWATCH_JOB_SOCKET, or the service's]")
]


class ExpertStage(StrEnum):
    PREFILL = "prefill"
    DECODE = "decode"


@job.command()
def summary(
    context: typer.Context,
    folder: Folder,
    step: Step = None,
    sort: Annotated[str, Option(metavar="MEASURE", help="Such as computing, exposed or free.")] = "rank",
    nodes: Nodes = None,
    rank_table: RankTable = None,
    job_id: JobId = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Where each rank's time goes, which is slow, and on what hardware."""
    from railwatch.jobs.locate import Hints
    from railwatch_tui.commands import job_profile

    hints = Hints(nodes, rank_table, job_id)
    raise typer.Exit(job_profile.summary(folder, step, sort, hints, lambda: settings_of(context), as_json))


@job.command()
def view(
    context: typer.Context,
    folder: Folder,
    nodes: Nodes = None,
    rank_table: RankTable = None,
    job_id: JobId = None,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Open a profile in the live view."""
    from railwatch.jobs.locate import Hints
    from railwatch_tui.commands import watch

    raise typer.Exit(watch.run(settings_of(context), (folder, Hints(nodes, rank_table, job_id))))


@job.command("rank")
def one_rank(
    folder: Folder, rank: Rank, step: Step = None, as_json: AsJson = False, config: ConfigFile = None
) -> None:
    """One rank's steps, its time by type of core, and its groups."""
    from railwatch_tui.commands import job_profile

    raise typer.Exit(job_profile.rank(folder, rank, step, as_json))


@job.command()
def compute(
    folder: Folder,
    rank: Rank,
    step: Step = None,
    core: Annotated[str | None, Option(metavar="NAME", help="Such as AI_CORE.")] = None,
    sort: OpOrder = "duration",
    page: Page = 1,
    page_size: PageSize = 20,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """One rank's kernels and copies."""
    from railwatch_tui.commands import job_profile

    raise typer.Exit(job_profile.ops(folder, rank, False, step, core, sort, (page, page_size), as_json))


@job.command()
def communication(
    folder: Folder,
    rank: Rank,
    step: Step = None,
    sort: OpOrder = "duration",
    page: Page = 1,
    page_size: PageSize = 20,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """One rank's collectives, sends and receives."""
    from railwatch_tui.commands import job_profile

    raise typer.Exit(job_profile.ops(folder, rank, True, step, None, sort, (page, page_size), as_json))


@job.command()
def strategy(
    folder: Folder,
    chosen: Annotated[
        str | None, Option("--set", metavar="SIZES", help="Such as 'tp=8 pp=4 ep=2 mindspeed'.")
    ] = None,
    forget: Annotated[bool, Option("--forget", help="Go back to what is recorded.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Its parallel strategy and groups. One that is set is remembered."""
    from railwatch_tui.commands import job_profile

    raise typer.Exit(job_profile.strategy(folder, chosen, forget, as_json))


@job.command()
def grid(
    folder: Folder,
    dimension: Dimension = "tp",
    by: By = "computing",
    step: Step = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Its ranks by stage and replica, shaded by a measure."""
    from railwatch_tui.commands import job_profile

    raise typer.Exit(job_profile.arranged(folder, dimension, by, step, None, as_json))


@job.command()
def compare(
    folder: Folder,
    baseline: Annotated[Path | None, Argument(metavar="[BASELINE]", help="By default, the same.")] = None,
    step: Annotated[int | None, Option(metavar="N", help="By default, the mean of all.")] = None,
    baseline_step: Annotated[int | None, Option(metavar="N")] = None,
    dimension: Dimension = "tp",
    by: By = "computing",
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """The same, against another job or another step."""
    from railwatch_tui.commands import job_profile

    raise typer.Exit(job_profile.arranged(folder, dimension, by, step, (baseline, baseline_step), as_json))


@job.command()
def timeline(
    folder: Folder,
    rank: Annotated[int | None, Option(metavar="N", help="Whose pipeline. By default, the first's.")] = None,
    ranks: Annotated[str | None, Option(metavar="LIST", help="Or its ranks by stage, such as 0,4,8.")] = None,
    step: Annotated[int | None, Option(metavar="N", help="By default, the last.")] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """A pipeline's forward and backward passes, sends and receives."""
    from railwatch_tui.commands import job_profile

    raise typer.Exit(job_profile.timeline(folder, rank, ranks, step, as_json))


@job.command()
def experts(
    folder: Annotated[Path, Argument(metavar="DIR", help="One with dumps, or for which some are imported.")],
    version: Annotated[str | None, Option(metavar="NAME", help="By default, the last imported.")] = None,
    stage: ExpertStage | None = None,
    layers: Annotated[int | None, Option(metavar="N", help="Of the model. It is remembered.")] = None,
    dense: Annotated[
        str | None, Option(metavar="LIST", help="Its layers with no experts, such as 0-2.")
    ] = None,
    count: Annotated[int | None, Option("--experts", metavar="N", help="To check against the data.")] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Experts' load by layer, the hottest, and how unevenly devices share it."""
    from railwatch_tui.commands import job_profile

    raise typer.Exit(
        job_profile.experts(folder, version, stage and stage.value, layers, count, dense, as_json)
    )


@job.command("import-experts")
def import_experts(
    folder: Annotated[Path, Argument(metavar="DIR", help="The job's.")],
    sources: Annotated[
        list[Path], Argument(metavar="SOURCE...", help="Dumps and deployments, or their folders.")
    ],
    version: Annotated[str, Option(metavar="NAME", help="Such as balanced.")] = "unbalanced",
    stage: ExpertStage | None = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Keep MindIE's or SGLang's dumps of experts' load, and deployments, for a job."""
    from railwatch_tui.commands import job_profile

    raise typer.Exit(job_profile.import_experts(folder, sources, version, stage and stage.value, as_json))


@job.command("list")
def list_jobs(
    context: typer.Context, as_json: AsJson = False, config: ConfigFile = None, broker: BrokerUrl = None
) -> None:
    """The running jobs, and their nodes' health."""
    from railwatch_tui.commands import job_list

    raise typer.Exit(job_list.list_all(settings_of(context), as_json))


@job.command()
def why(
    context: typer.Context,
    job_id: Annotated[str, Argument(metavar="JOBID")],
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """A running job's devices, by the last hour's throttling, clocks, errors and congestion."""
    from railwatch_tui.commands import job_list

    raise typer.Exit(job_list.why(settings_of(context), job_id, as_json))


@job.command()
def register(
    context: typer.Context,
    job_id: OwnJobId = None,
    devices: Devices = None,
    rank_table: Annotated[Path | None, Option(metavar="FILE", help="HCCL's hccl.json.")] = None,
    server: Annotated[str | None, Option(metavar="ID", help="This node's server_id in the table.")] = None,
    rank: Annotated[int | None, Option(metavar="N", help="Or any rank that is on this node.")] = None,
    tolerant: Annotated[bool, Option("--tolerant/--not-tolerant", help="Whether it can retry.")] = True,
    user: Annotated[str | None, Option(metavar="NAME", help="Its owner, when root registers it.")] = None,
    socket: JobSocket = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Name a job's devices on this node. By default, those that its user is using."""
    from railwatch_tui.commands import job_register

    caller = job_register.Caller(settings_of(context), job_id, socket, as_json)
    raise typer.Exit(job_register.register(caller, devices or [], rank_table, server, rank, tolerant, user))


@job.command()
def report(
    context: typer.Context,
    job_id: OwnJobId = None,
    devices: Devices = None,
    ranks: Ranks = None,
    socket: JobSocket = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """The job has met a fault, and is recovering."""
    from railwatch_tui.commands import job_register

    caller = job_register.Caller(settings_of(context), job_id, socket, as_json)
    named = job_register.names(devices or [])
    raise typer.Exit(
        job_register.call(caller, "is recovering", lambda client: client.report(named, ranks or []))
    )


@job.command()
def done(
    context: typer.Context,
    job_id: OwnJobId = None,
    devices: Devices = None,
    ranks: Ranks = None,
    socket: JobSocket = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """The job has recovered from what it reported."""
    from railwatch_tui.commands import job_register

    caller = job_register.Caller(settings_of(context), job_id, socket, as_json)
    named = job_register.names(devices or [])
    raise typer.Exit(
        job_register.call(caller, "has recovered", lambda client: client.done(named, ranks or []))
    )


@job.command("end")
def end_job(
    context: typer.Context,
    job_id: OwnJobId = None,
    socket: JobSocket = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """The job is over. One that never says so is forgotten after ten idle minutes."""
    from railwatch_tui.commands import job_register

    caller = job_register.Caller(settings_of(context), job_id, socket, as_json)
    raise typer.Exit(job_register.call(caller, "has ended", lambda client: client.end()))
