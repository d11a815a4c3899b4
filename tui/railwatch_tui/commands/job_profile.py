"""railwatch job summary, and the other job commands that read a profile."""

import json
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from railwatch.errors import RailwatchError
from railwatch.jobs import locate
from railwatch.jobs.locate import Hints
from railwatch.jobs.profiles import grid
from railwatch.jobs.profiles import summary as profile_summary
from railwatch.jobs.profiles.experts import ModelShape
from railwatch.jobs.profiles.times import MEASURES
from railwatch.jobs.traces import profile as opening
from railwatch.jobs.traces.profile import Profile
from railwatch.util.text import clean, counted, quoted
from railwatch_tui.text.jobs import arguments, lines
from railwatch_tui.text.jobs import experts as experts_text
from railwatch_tui.text.jobs import grid as grid_text
from railwatch_tui.text.jobs import summary as summary_text
from railwatch_tui.text.jobs import timeline as timeline_text
from railwatch_tui.text.jobs.lines import TonedLine

if TYPE_CHECKING:
    from railwatch.config import Config
    from railwatch.fleet.snapshot import Snapshot

_LISTED = 32


class ImportedStage(Struct):
    layers: int
    experts: int
    ranks: list[int]
    deployment: bool


class ExpertImport(Struct):
    """The answer of `job import-experts`."""

    version: str
    stages: dict[str, ImportedStage]


def _progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        bar = lines.progress(done, total) if done < total else ""
        print(f"\r\x1b[K{bar}", end="", file=sys.stderr, flush=True)


def _open(path: Path) -> Profile:
    return Profile(path, _progress)


def _show(
    document: Struct, as_json: bool, text: Callable[[int], Iterable[TonedLine]], problems: Sequence[str]
) -> int:
    """`text` is given the terminal's width."""
    if as_json:
        # Not output.print_json: importing that module loads the fleet's, which a profile does not need.
        print(json.dumps(msgspec.to_builtins(document), indent=2))
        return 0
    width = max(40, shutil.get_terminal_size((110, 24)).columns)
    for line in (*text(width), *lines.problems(problems, width)):
        print(clean(str(line), 2000).rstrip())
    return 0


def _read_fleet(settings: Callable[[], "Config"], is_needed: bool) -> "tuple[Snapshot | None, str]":
    """The fleet, or why it is not known. A profile is often read far from any cluster."""
    import asyncio

    from railwatch.bus.viewer import Viewer

    config = settings()
    if config.is_default and not is_needed:
        return None, "no cluster was given with --config or --broker"
    try:
        return asyncio.run(Viewer(config).look()), ""
    except RailwatchError as error:
        if is_needed:
            raise
        return None, str(error)


def summary(
    path: Path,
    step: int | None,
    sort: str,
    order: str | None,
    hints: Hints,
    settings: Callable[[], "Config"],
    as_json: bool,
) -> int:
    descending = profile_summary.is_descending(order)
    profile = _open(path)
    sort = profile_summary.choose(sort, ("rank", *MEASURES), "--sort")
    document = profile_summary.summary(profile.job, profile.layout, step, sort, descending)
    placed = locate.place(profile.recorded_places, profile.world_size, hints, None)
    snapshot = None
    why_no_snapshot = ""
    if hints.job_id:
        snapshot, why_no_snapshot = _read_fleet(settings, is_needed=True)
        placed = locate.place(profile.recorded_places, profile.world_size, hints, snapshot)
    elif any(rank in placed for each in document.findings for rank in locate.ranks_to_locate(each)):
        snapshot, why_no_snapshot = _read_fleet(settings, is_needed=False)
    labels = locate.labels(placed, snapshot)
    document = locate.with_locations(document, placed, snapshot, why_no_snapshot)
    document = replace(document, ranks=[replace(row, place=labels.get(row.rank)) for row in document.ranks])

    def text(width: int) -> list[TonedLine]:
        return [
            *summary_text.heading(document, width),
            TonedLine(),
            *summary_text.ranks(document, width, sort, labels),
            TonedLine([("  `railwatch job summary --help` explains the columns.", "dim")]),
            TonedLine(),
            *summary_text.findings(document, width),
        ]

    return _show(document, as_json, text, document.problems)


def rank(path: Path, number: int, step: int | None, as_json: bool) -> int:
    profile = _open(path)
    profile.job.require_step(step)
    ops, problems = profile.ops(number)
    document = profile_summary.statistics(
        profile.job, profile.layout, profile.job.rank(number), ops, step, problems
    )
    return _show(document, as_json, lambda width: summary_text.statistics(document, width), problems)


def ops(
    path: Path,
    number: int,
    is_communication: bool,
    step: int | None,
    core: str | None,
    sort: str,
    order: str | None,
    page: tuple[int, int],
    as_json: bool,
) -> int:
    descending = profile_summary.is_descending(order)
    profile = _open(path)
    profile.job.require_step(step)
    own, problems = profile.ops(number)
    cores = {op.core.casefold(): op.core for op in own}
    if core and core.casefold() not in cores:
        listed = ", ".join(sorted(cores.values())) or "not recorded"
        raise RailwatchError(f"--core {quoted(core)}: the core types of rank {number} are {listed}")
    rows = profile_summary.op_rows(own, is_communication, step, core, sort, descending)
    document = profile_summary.page(number, step, rows, *page, problems)
    foot = f"Page {document.page:,} of {document.pages:,}, {counted(document.total, 'operation')} in all."
    if document.page > document.pages:
        foot = f"There is no page {document.page:,}: the last page is {document.pages:,}."

    def text(width: int) -> list[TonedLine]:
        whole = [summary_text.OPS_HEAD, *map(summary_text.op, document.ops), TonedLine([(foot, "dim")])]
        if sys.stdout.isatty():
            return [TonedLine([(clean(str(line), width), "")]) for line in whole]
        return whole

    return _show(document, as_json, text, problems)


def strategy(path: Path, chosen: str | None, forget: bool, as_json: bool) -> int:
    if chosen is not None and forget:
        raise RailwatchError("give --set or --forget, not both")
    profile = _open(path)
    if chosen is not None or forget:
        profile.choose(chosen)
    document = profile_summary.strategy_groups(profile.job, profile.layout)
    heading = summary_text.strategy(document)
    if document.source == "unknown":
        heading += ": set one, such as with --set 'tp=8 pp=4'"

    def text(width: int) -> list[TonedLine]:
        return lines.paragraph(heading, width) + grid_text.groups(document.derived_groups, width)

    return _show(document, as_json, text, document.problems)


def arranged(
    path: Path,
    dimension: str,
    by: str,
    step: int | None,
    elements: str | None,
    baseline: tuple[Path | None, int | None] | None,
    as_json: bool,
) -> int:
    """`job grid`, or with a `baseline` folder and step, `job compare`."""
    dimension = grid.dimension_named(dimension)
    by = profile_summary.choose(by, MEASURES, "--by")
    indexes = None if elements is None else arguments.numbers(elements, "--elements")
    if baseline == (None, None):
        raise RailwatchError("nothing to compare with: give a baseline folder, --baseline-step, or both")
    profile = _open(path)
    if baseline:
        baseline_path, baseline_step = baseline
        other = _open(baseline_path) if baseline_path else profile
        document = profile.compare(other, dimension, step, baseline_step)
    else:
        document = grid.arrange(profile.job, profile.layout, dimension, step)
    if indexes is not None:
        document = grid.select(document, indexes)

    def text(width: int) -> list[TonedLine]:
        period = summary_text.grid_period(step, profile.job.steps, document.is_comparison)
        shown = lines.paragraph(f"{summary_text.strategy(document.strategy)}, {period}", width)
        shown += [*grid_text.picture(document, by, width), TonedLine()]
        shown += grid_text.listing(document, by, width, _LISTED)
        if document.groups and not document.is_comparison:
            shown += [TonedLine(), *grid_text.groups(document.groups, width)]
        return shown

    return _show(document, as_json, text, document.problems)


def timeline(path: Path, number: int | None, ranks: str | None, step: int | None, as_json: bool) -> int:
    document = _open(path).timeline(number, step, arguments.numbers(ranks or "", "--ranks"))
    return _show(document, as_json, lambda width: timeline_text.picture(document, width), document.problems)


def experts(
    path: Path,
    version: str | None,
    stage: str | None,
    layers: int | None,
    count: int | None,
    dense: str | None,
    as_json: bool,
) -> int:
    model = ModelShape(layers, count, None if dense is None else arguments.numbers(dense, "--dense"))
    document = opening.expert_heat(path, version, stage, model)
    return _show(document, as_json, lambda width: experts_text.picture(document, width), document.problems)


def model(path: Path, version: str | None, stage: str | None, as_json: bool) -> int:
    document = opening.model_info(path, version, stage)
    return _show(document, as_json, lambda width: experts_text.model(document, width), document.problems)


def import_experts(path: Path, sources: list[Path], version: str, stage: str | None, as_json: bool) -> int:
    loads = opening.import_experts(path, sources, version, stage)
    stages = {
        name: ImportedStage(load.layers, load.experts, sorted(load.by_slot), bool(load.deployment))
        for name, load in loads.items()
    }
    message = arguments.imported(version, loads)
    return _show(ExpertImport(version, stages), as_json, lambda width: lines.paragraph(message, width), ())
