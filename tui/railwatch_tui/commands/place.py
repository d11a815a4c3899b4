"""`railwatch topology place`: where one job fits, or which nodes keep it from fitting."""

from collections import defaultdict
from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.faults.model import Health
from railwatch.topology import lint, tpu
from railwatch.topology.graph import Scheme
from railwatch.topology.placement.placer import Placed, Placer
from railwatch.topology.torus import shape_text
from railwatch.util import hostlist
from railwatch.util.text import capitalized, counted
from railwatch_tui.commands import output, site


class JobShape(NamedTuple):
    """The job as the options give it: a TPU layout, or a number of nodes."""

    layout: str | None
    size: int | None
    segment: int | None


def run(at: site.Site, job: JobShape, without: list[str], as_json: bool) -> int:
    placer, size, what = _understand(at, job)
    site.warn(at.topology)
    out = at.busy() | at.out(without)
    nodes = at.snapshot.nodes.values() if at.snapshot else ()
    degraded = {node.name for node in nodes if node.health is Health.DEGRADED}
    behind = at.snapshot.behind_faults if at.snapshot else frozenset[str]()
    # Each try avoids fewer of the nodes that would slow the job.
    for avoided in dict.fromkeys((behind | degraded, frozenset(degraded), frozenset[str]())):
        placed = placer.place(size, job.segment, out.keys() | avoided)
        if placed.segments:
            break
    within = hostlist.compress(dict.fromkeys(map(placer.unit_of, placed.nodes)))
    reason = None if placed.segments else _why_not(placer, size, job.segment, placed, out)
    notes = []
    if placer.family:
        notes += [problem.message for problem in lint.against_tpus(at.topology, placer.family)]
    if used := degraded.intersection(placed.nodes):
        notes.append(f"the job fits only if it uses degraded nodes: {hostlist.brief(used)}")
    if at.snapshot:
        for fault in at.snapshot.shared_faults(set(placed.nodes)):
            notes.append(f"the job uses nodes behind {fault.device}, which has the fault {fault.code}")
    notes += _slurm_versions(placer, size, job.segment)
    outside = at.outside(placer)
    if as_json:
        output.print_json(
            {
                "fits": bool(placed.segments),
                "size": size,
                "nodes": placed.nodes,
                "hostlist": hostlist.compress(placed.nodes),
                "segments": [hostlist.in_order(segment) for segment in placed.segments],
                "in_the_way": placed.in_the_way,
                "reason": reason,
                "notes": notes,
                "outside": outside,
                **at.source_json(),
            }
        )
    else:
        # The hostlist is for pasting, and is not cut.
        if reason:
            print(f"{what} does not fit. {capitalized(reason)}.")
        else:
            print(f"{what} fits on {hostlist.compress(placed.nodes)}")
        if within and at.topology.scheme not in (Scheme.TREE, Scheme.FLAT):
            output.say(f"These nodes are in {within}.")
        output.say(*(f"Note: {note}." for note in notes), *at.not_counted(outside), *at.caveats())
    return 1 if reason else 0


def _understand(at: site.Site, job: JobShape) -> tuple[Placer, int, str]:
    """The placer for the job, its number of nodes, and its description."""
    if (job.layout is None) == (job.size is None):
        raise RailwatchError("give either --layout TYPE=SHAPE or --size N")
    if job.layout is None:
        assert job.size is not None
        if not all(
            0 < number <= hostlist.MAX_NODES for number in (job.size, job.segment) if number is not None
        ):
            raise RailwatchError("--size and --segment must be from 1 to a million")
        return at.placer(None), job.size, f"A job of {counted(job.size, 'node')}"
    if job.segment is not None:
        raise RailwatchError("--segment needs --size, not --layout: a layout's segments come from tpu.yaml")
    if not at.topology.tpus:
        raise RailwatchError("--layout needs Slurm's tpu.yaml: give --tpu FILE")
    family, shape = tpu.parse_layout(job.layout, at.topology.tpus)
    size = family.nodes(shape)
    return (
        at.placer(family),
        size,
        f"{family.name}={shape_text(shape)} ({counted(size, 'node')})",
    )


def _slurm_versions(placer: Placer, size: int, segment: int | None) -> list[str]:
    """Notes on the Slurm version that a segment needs, from Slurm's changelog and its eval_nodes_block()."""
    if segment is None or placer.topology.scheme is not Scheme.BLOCK:
        return []
    if segment > size:
        return ["a segment larger than the job needs Slurm 26.05 or later, which ignores it"]
    base = placer.levels[0]
    if segment > base:
        return [f"a segment larger than the base block of {counted(base, 'node')} needs Slurm 25.11 or later"]
    return []


def _why_never(placer: Placer, size: int, segment: int) -> str:
    """Why the job would not fit even if every node were free."""
    if placer.topology.scheme is Scheme.TORUS and segment not in placer.levels:
        if not placer.levels:
            return "the torus defines no placements"
        return f"the torus allows only jobs of {', '.join(map(str, placer.levels))} nodes"
    if room := placer.fit_segments(segment, ()).count():
        pieces = f"{counted(room, 'segment')} of {counted(segment, 'node')}"
        if placer.topology.scheme is Scheme.RING:
            pieces += " (Slurm takes one from each ring)"
        return (
            f"even with every node free, there is room for only {pieces}; the job needs {size // segment:,}"
        )
    largest = placer.largest(())
    if largest > segment:
        return (
            f"no placement has exactly {segment:,} nodes, although a job of {largest:,} fits if all are free"
        )
    piece = "job" if segment == size else "segment"
    return f"even with every node free, the largest {piece} that fits has {counted(largest, 'node')}"


def _why_not(placer: Placer, size: int, segment: int | None, placed: Placed, out: dict[str, str]) -> str:
    if not placed.in_the_way:
        return _why_never(placer, size, min(size, segment or size))
    by_cause: dict[str, list[str]] = defaultdict(list)
    for node in placed.in_the_way:
        by_cause[out[node]].append(node)
    listed = ", ".join(f"{hostlist.brief(nodes)} ({cause})" for cause, nodes in by_cause.items())
    return f"it would fit if these nodes were available: {listed}"
