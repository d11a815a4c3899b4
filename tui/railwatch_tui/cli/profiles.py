"""The options and help of the `railwatch job` commands that read a profile."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from railwatch_tui.cli.options import AsJson, BrokerUrl, ConfigFile, settings_of

Folder = Annotated[Path, Argument(metavar="DIR", help="The profiler's output folder, or one trace file.")]
Step = Annotated[
    int | None, Option(metavar="N", help="Show only this training step.  [default: the sum of all steps]")
]
Rank = Annotated[int, Argument(metavar="RANK", help="The number of the rank to show.")]
OpOrder = Annotated[str, Option(metavar="KEY", help="Sort by duration, start, gap, name or type.")]
Direction = Annotated[
    str | None,
    Option(
        metavar="asc|desc",
        help="The direction of the sort.  [default: desc for lengths of time, otherwise asc]",
    ),
]
Elements = Annotated[
    str | None, Option(metavar="LIST", help="Show only the elements with these indexes, such as 0,4-6.")
]
Page = Annotated[int, Option(metavar="N", help="The page of the list to show.")]
PageSize = Annotated[int, Option(metavar="N", help="The number of operations per page, up to 1,000.")]
Dimension = Annotated[
    str,
    Option(
        metavar="AXIS",
        help="The finest level of parallelism to show: tp (each rank), cp, pp or dp (each replica).",
    ),
]
By = Annotated[
    str,
    Option(
        metavar="MEASURE", help="The time measure to shade by, such as computing, exposed, free or bubble."
    ),
]
Nodes = Annotated[
    str | None, Option(metavar="HOSTLIST", help="The nodes that the job ran on, in rank order.")
]
RankTable = Annotated[
    Path | None, Option(metavar="FILE", help="Take the node list from this HCCL rank table (hccl.json).")
]
JobId = Annotated[str | None, Option("--job", metavar="ID", help="Take the node list from this running job.")]


class ExpertStage(StrEnum):
    PREFILL = "prefill"
    DECODE = "decode"


ExpertFolder = Annotated[
    Path, Argument(metavar="DIR", help="A folder of expert load dumps, or the DIR of `job import-experts`.")
]
ExpertVersion = Annotated[
    str | None, Option(metavar="NAME", help="The imported version to show.  [default: the last one imported]")
]
ShownStage = Annotated[
    ExpertStage | None,
    Option(help="The inference stage to show.  [default: decode, if there is data for it]"),
]


def summary(
    context: typer.Context,
    folder: Folder,
    step: Step = None,
    sort: Annotated[
        str,
        Option(
            metavar="MEASURE", help="Sort the ranks by a time measure, such as computing, exposed or free."
        ),
    ] = "rank",
    order: Direction = None,
    nodes: Nodes = None,
    rank_table: RankTable = None,
    job_id: JobId = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Show where each rank's time goes, and name stragglers.

    It reads traces of the PyTorch or Ascend profiler. If it knows which nodes the job ran on, it also shows
    the health of each straggler's hardware.

    \b
    Columns, in milliseconds:
      COMPUTE  computing, with or without communication
      EXPOSED  communication while nothing is computed
      OVERLAP  computing and communication at the same time
      FREE     neither computing nor communication
      STAGE    COMPUTE + EXPOSED + FREE - BUBBLE
      BUBBLE   waiting to receive from another pipeline stage. It is 0
               if the job batches sends with receives: use PP WAIT then
      PP WAIT  the part of EXPOSED that is sends and receives
      PREPARE  from the start of the step to its first operation

    \b
    Examples:
      railwatch job summary ./profile
      railwatch job summary ./profile --sort computing --nodes 'node[1-2]'
    """
    from railwatch.jobs.locate import Hints
    from railwatch_tui.commands import job_profile

    hints = Hints(nodes, rank_table, job_id)
    raise typer.Exit(
        job_profile.summary(folder, step, sort, order, hints, lambda: settings_of(context), as_json)
    )


def view(
    context: typer.Context,
    folder: Folder,
    nodes: Nodes = None,
    rank_table: RankTable = None,
    job_id: JobId = None,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Open a profile in the live view.

    \b
    Example:
      railwatch job view ./profile
    """
    from railwatch.jobs.locate import Hints
    from railwatch_tui.commands import watch

    raise typer.Exit(watch.run(settings_of(context), (folder, Hints(nodes, rank_table, job_id))))


def one_rank(
    folder: Folder, rank: Rank, step: Step = None, as_json: AsJson = False, config: ConfigFile = None
) -> None:
    """Show one rank's steps, time by core type, and groups.

    `railwatch job summary --help` explains the columns of the steps.

    \b
    Example:
      railwatch job rank ./profile 3
    """
    from railwatch_tui.commands import job_profile

    raise typer.Exit(job_profile.rank(folder, rank, step, as_json))


def compute(
    folder: Folder,
    rank: Rank,
    step: Step = None,
    core: Annotated[
        str | None,
        Option(metavar="NAME", help="Show only the operations on this type of core, such as AI_CORE."),
    ] = None,
    sort: OpOrder = "duration",
    order: Direction = None,
    page: Page = 1,
    page_size: PageSize = 20,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """List one rank's kernels and memory copies.

    \b
    Example:
      railwatch job compute ./profile 3 --sort start --page-size 50
    """
    from railwatch_tui.commands import job_profile

    raise typer.Exit(
        job_profile.ops(folder, rank, False, step, core, sort, order, (page, page_size), as_json)
    )


def communication(
    folder: Folder,
    rank: Rank,
    step: Step = None,
    sort: OpOrder = "duration",
    order: Direction = None,
    page: Page = 1,
    page_size: PageSize = 20,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """List one rank's collectives, sends and receives.

    \b
    Example:
      railwatch job communication ./profile 3 --step 1
    """
    from railwatch_tui.commands import job_profile

    raise typer.Exit(job_profile.ops(folder, rank, True, step, None, sort, order, (page, page_size), as_json))


def strategy(
    folder: Folder,
    chosen: Annotated[
        str | None,
        Option(
            "--set",
            metavar="SIZES",
            help="Set the strategy, such as 'tp=8 pp=4 ep=2 mindspeed'. It is saved for this profile.",
        ),
    ] = None,
    forget: Annotated[
        bool, Option("--forget", help="Undo --set, and use the strategy that the profile records.")
    ] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Show or set the job's parallelism strategy.

    \b
    Examples:
      railwatch job strategy ./profile
      railwatch job strategy ./profile --set 'tp=2 pp=2'
    """
    from railwatch_tui.commands import job_profile

    raise typer.Exit(job_profile.strategy(folder, chosen, forget, as_json))


def grid(
    folder: Folder,
    dimension: Dimension = "tp",
    by: By = "computing",
    elements: Elements = None,
    step: Step = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Draw the ranks as a grid of stages and replicas.

    Each cell is shaded by a time measure, so that slow ranks stand out.

    \b
    Example:
      railwatch job grid ./profile --by exposed
    """
    from railwatch_tui.commands import job_profile

    raise typer.Exit(job_profile.arranged(folder, dimension, by, step, elements, None, as_json))


def compare(
    folder: Folder,
    baseline: Annotated[
        Path | None,
        Argument(metavar="[BASELINE]", help="The profile to compare with.  [default: DIR itself]"),
    ] = None,
    step: Annotated[
        int | None, Option(metavar="N", help="The step of DIR to compare.  [default: the mean of all steps]")
    ] = None,
    baseline_step: Annotated[
        int | None, Option(metavar="N", help="The step of the baseline to compare with.")
    ] = None,
    dimension: Dimension = "tp",
    by: By = "computing",
    elements: Elements = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Compare a profile with another profile or step.

    It draws the differences as a grid of ranks. Give BASELINE, --baseline-step, or both.

    \b
    Examples:
      railwatch job compare ./profile ./good-profile
      railwatch job compare ./profile --step 2 --baseline-step 1
    """
    from railwatch_tui.commands import job_profile

    raise typer.Exit(
        job_profile.arranged(folder, dimension, by, step, elements, (baseline, baseline_step), as_json)
    )


def timeline(
    folder: Folder,
    rank: Annotated[
        int | None,
        Option(metavar="N", help="Show the pipeline that this rank is in.  [default: the first rank]"),
    ] = None,
    ranks: Annotated[
        str | None,
        Option(metavar="LIST", help="Show these ranks as the pipeline, in stage order, such as 0,4,8."),
    ] = None,
    step: Annotated[
        int | None, Option(metavar="N", help="The training step to show.  [default: the last step]")
    ] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Draw a pipeline's forward and backward passes.

    It also shows the sends and receives between the stages. The profile must include CPU activity, or on
    Ascend mstx ranges around the passes.

    \b
    Example:
      railwatch job timeline ./profile --rank 0
    """
    from railwatch_tui.commands import job_profile

    raise typer.Exit(job_profile.timeline(folder, rank, ranks, step, as_json))


def experts(
    folder: ExpertFolder,
    version: ExpertVersion = None,
    stage: ShownStage = None,
    layers: Annotated[
        int | None, Option(metavar="N", help="The model's number of layers. It is saved for this folder.")
    ] = None,
    dense: Annotated[
        str | None, Option(metavar="LIST", help="The model's layers that have no experts, such as 0-2.")
    ] = None,
    count: Annotated[
        int | None,
        Option("--experts", metavar="N", help="The model's number of experts, to check the data against."),
    ] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Show the load on each expert, and the imbalance.

    For each layer of a mixture-of-experts model, it shows the busiest experts, and how unevenly the devices
    share the tokens.

    \b
    Example:
      railwatch job experts ./dumps --stage decode
    """
    from railwatch_tui.commands import job_profile

    raise typer.Exit(
        job_profile.experts(folder, version, stage and stage.value, layers, count, dense, as_json)
    )


def model(
    folder: ExpertFolder,
    version: ExpertVersion = None,
    stage: ShownStage = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Show the model's layers and number of experts.

    They come from the expert load data, and from what `railwatch job experts` has saved for the folder.

    \b
    Example:
      railwatch job model ./dumps
    """
    from railwatch_tui.commands import job_profile

    raise typer.Exit(job_profile.model(folder, version, stage and stage.value, as_json))


def import_experts(
    folder: Annotated[Path, Argument(metavar="DIR", help="The job's folder. The import is saved for it.")],
    sources: Annotated[
        list[Path],
        Argument(metavar="SOURCE...", help="Expert load dumps and deployment files, or folders of them."),
    ],
    version: Annotated[
        str, Option(metavar="NAME", help="A name for this data, such as balanced.")
    ] = "unbalanced",
    stage: Annotated[
        ExpertStage | None, Option(help="Import only this inference stage.  [default: both]")
    ] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Import MindIE's or SGLang's expert load dumps.

    `railwatch job experts DIR` then shows them.

    \b
    Example:
      railwatch job import-experts ./profile ./dumps --version balanced
    """
    from railwatch_tui.commands import job_profile

    raise typer.Exit(job_profile.import_experts(folder, sources, version, stage and stage.value, as_json))
