"""railwatch job summary, and its siblings that read a profile."""

import json
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from railwatch.errors import RailwatchError
from railwatch.jobs import locate
from railwatch.jobs.locate import Hints
from railwatch.jobs.profiles import grid
from railwatch.jobs.profiles import summary as profile_summary
from railwatch.jobs.profiles.experts import Model
from railwatch.jobs.profiles.summary import Json
from railwatch.jobs.profiles.times import MEASURES
from railwatch.jobs.traces import profile as opening
from railwatch.jobs.traces.profile import Profile
from railwatch.util.text import clean
from railwatch_tui.text.jobs import arguments, lines
from railwatch_tui.text.jobs import experts as experts_text
from railwatch_tui.text.jobs import grid as grid_text
from railwatch_tui.text.jobs import summary as summary_text
from railwatch_tui.text.jobs import timeline as timeline_text
from railwatch_tui.text.jobs.lines import Line

if TYPE_CHECKING:
    from railwatch.config import Config
    from railwatch.fleet.snapshot import Snapshot

_LISTED = 32


def _progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{lines.progress(done, total) * (done < total)}", end="", file=sys.stderr, flush=True)


def _open(path: Path) -> Profile:
    return Profile(path, _progress)


def _show(document: Json, as_json: bool, text: Callable[[int], Iterable[Line]]) -> int:
    if as_json:
        print(json.dumps(document, indent=2))
        return 0
    width = max(40, shutil.get_terminal_size((110, 24)).columns)
    for line in (*text(width), *lines.problems(document.get("problems", ()), width)):
        print(clean(str(line), 2000).rstrip())
    return 0


def _look(settings: Callable[[], "Config"], is_needed: bool) -> "tuple[Snapshot | None, str]":
    """The fleet, or why it is not known. A profile is often read far from any cluster."""
    import asyncio

    from railwatch.bus.viewer import Viewer

    config = settings()
    if config.is_default and not is_needed:
        return None, "no config or --broker names a cluster"
    try:
        return asyncio.run(Viewer(config).look()), ""
    except RailwatchError as error:
        if is_needed:
            raise
        return None, str(error)


def summary(
    path: Path, step: int | None, sort: str, hints: Hints, settings: Callable[[], "Config"], as_json: bool
) -> int:
    profile, sort = _open(path), profile_summary.choose(sort, ("rank", *MEASURES), "--sort")
    document = profile_summary.summary(profile.job, profile.layout, step, sort)
    placed = locate.place(profile, hints, None)
    is_placed = any(rank in placed for rank in locate.suspected(document))
    snapshot, trouble = _look(settings, bool(hints.job_id)) if hints.job_id or is_placed else (None, "")
    placed = locate.place(profile, hints, snapshot) if hints.job_id else placed
    locate.join(document, placed, snapshot, trouble)
    labels = locate.labels(placed, snapshot)
    for row in document["ranks"]:
        row["place"] = labels.get(row["rank"])
    return _show(
        document,
        as_json,
        lambda width: (
            *(*summary_text.heading(document, width), Line()),
            *(*summary_text.ranks(document, width, sort, labels), Line()),
            *summary_text.findings(document, width),
        ),
    )


def rank(path: Path, number: int, step: int | None, as_json: bool) -> int:
    profile = _open(path)
    profile.job.require_step(step)
    ops, problems = profile.ops(number)
    document = profile_summary.statistics(profile.job, profile.layout, profile.job.rank(number), ops, step)
    return _show(
        document | {"problems": problems}, as_json, lambda width: summary_text.statistics(document, width)
    )


def ops(
    path: Path,
    number: int,
    is_communication: bool,
    step: int | None,
    core: str | None,
    sort: str,
    page: tuple[int, int],
    as_json: bool,
) -> int:
    profile = _open(path)
    profile.job.require_step(step)
    own, problems = profile.ops(number)
    if core and core.casefold() not in (cores := {op.core.casefold(): op.core for op in own}):
        raise RailwatchError(f"--core: rank {number} has {', '.join(sorted(cores.values())) or 'none'}")
    document = profile_summary.page(profile_summary.op_rows(own, is_communication, step, core, sort), *page)
    foot = "Page {page:,} of {pages:,}, with {total:,} in all.".format(**document)
    text = [summary_text.OPS_HEAD, *map(summary_text.op, document["ops"]), Line([(foot, "dim")])]
    fits = sys.stdout.isatty()
    return _show(
        {"rank": number, "step": step} | document | {"problems": problems},
        as_json,
        lambda width: (Line([(clean(str(each), width), "")]) if fits else each for each in text),
    )


def strategy(path: Path, chosen: str | None, forget: bool, as_json: bool) -> int:
    if chosen is not None and forget:
        raise RailwatchError("give --set or --forget, not both")
    profile = _open(path)
    if chosen is not None or forget:
        profile.choose(chosen)
    layout = profile.layout
    groups = layout.strategy.groups() if layout.source != "unknown" else {}
    recorded = [
        {"name": each.name or None, "ranks": each.ranks} for each in sorted(set(profile.job.groups.values()))
    ]
    document = profile_summary.strategy(layout) | {
        "groups": groups,
        "recorded_groups": recorded,
        "problems": layout.notes,
    }
    said = summary_text.strategy(document) + ": give one, such as --set 'tp=8 pp=4'" * (
        layout.source == "unknown"
    )
    return _show(
        document, as_json, lambda width: (*lines.wrapped(said, width), *grid_text.groups(groups, width))
    )


def arranged(
    path: Path,
    dimension: str,
    by: str,
    step: int | None,
    baseline: tuple[Path | None, int | None] | None,
    as_json: bool,
) -> int:
    dimension, by = grid.dimension_named(dimension), profile_summary.choose(by, MEASURES, "--by")
    if baseline == (None, None):
        raise RailwatchError("compare it with what? Give a baseline's folder, --baseline-step, or both")
    profile = _open(path)
    if baseline:
        document = profile.compare(
            _open(baseline[0]) if baseline[0] else profile, dimension, step, baseline[1]
        )
    else:
        document = grid.arrange(profile.job, profile.layout, dimension, step)
        document["problems"] = [*profile.job.problems, *profile.layout.notes]
    period = "the mean step" if baseline and step is None else summary_text.steps(step, profile.job.steps)
    return _show(
        document,
        as_json,
        lambda width: (
            *lines.wrapped(f"{summary_text.strategy(document['strategy'])}, {period}", width),
            *(*grid_text.picture(document, by, width), Line()),
            *grid_text.listing(document, by, width, _LISTED),
            *[Line(), *grid_text.groups(document["groups"], width)]
            * bool(document["groups"] and not baseline),
        ),
    )


def timeline(path: Path, number: int | None, ranks: str | None, step: int | None, as_json: bool) -> int:
    document = _open(path).timeline(number, step, arguments.numbers(ranks or "", "--ranks"))
    return _show(document, as_json, lambda width: timeline_text.picture(document, width))


def experts(
    path: Path,
    version: str | None,
    stage: str | None,
    layers: int | None,
    count: int | None,
    dense: str | None,
    as_json: bool,
) -> int:
    model = Model(layers, count, None if dense is None else arguments.numbers(dense, "--dense"))
    document = opening.expert_heat(path, version, stage, model)
    return _show(document, as_json, lambda width: experts_text.picture(document, width))


def import_experts(path: Path, sources: list[Path], version: str, stage: str | None, as_json: bool) -> int:
    loads = opening.import_experts(path, sources, version, stage)
    stages = {
        name: {
            "layers": load.layers,
            "experts": load.experts,
            "ranks": sorted(load.by_slot),
            "deployment": bool(load.deployment),
        }
        for name, load in loads.items()
    }
    said = arguments.imported(version, loads)
    return _show({"version": version, "stages": stages}, as_json, lambda width: lines.wrapped(said, width))
