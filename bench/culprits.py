"""Scores `check run` on simulated fleets, beside the cluster health scanner's two-pass method.

    python -m bench.culprits --seeds tuning --nodes 5000 --largest 128 --scenario 'fabric-*' --verbose
    python -m bench.culprits --replay ecmp:64:12345
    python -m bench.culprits --scenario 'uplink-*' --nodes 9000

The scenarios `uplink-*` and `discovered-*` run only if --scenario names them.

It exits with 1 if the total of all fleets misses a target.
"""

import argparse
import fnmatch
import functools
import gc
import json
import multiprocessing
import os
import sys
from dataclasses import replace
from pathlib import Path

import msgspec

from bench.simulator import agents, runs, tables
from bench.simulator.cluster import Cluster
from bench.simulator.runs import Fleet
from bench.simulator.scenarios import ALL_SCENARIOS, SCENARIOS, Scenario
from bench.simulator.score import Score, judge

# The published results use these seeds. Tune with any others.
_HELD_OUT = "january"
# A large fleet keeps millions of objects alive, which Python would otherwise scan again and again.
_COLLECT_AFTER_OBJECTS = 100_000


def _scenario(fleet: Fleet, with_counters: bool) -> Scenario:
    scenario = ALL_SCENARIOS[fleet.scenario]
    return replace(scenario, counters=scenario.counters and with_counters)


def _score(fleet: Fleet, with_counters: bool) -> tuple[Fleet, Score]:
    scenario = _scenario(fleet, with_counters)
    try:
        return fleet, runs.run_scenario(
            scenario, fleet.size, fleet.seed, with_scanner=not scenario.discovered
        )
    except Exception as error:
        raise RuntimeError(f"the fleet {':'.join(map(str, fleet))} could not be checked") from error


def _replay(fleet: Fleet, with_counters: bool) -> str:
    cluster = Cluster(_scenario(fleet, with_counters), fleet.size, fleet.seed)
    checked = agents.check(cluster)
    document = {
        "faults": [str(fault) for fault in (*cluster.node_faults, *cluster.fabric_faults)],
        "mistakes": judge(cluster, checked).mistakes,
        "racks": {name: node.rack for name, node in cluster.nodes.items()},
        "duration_s": checked.duration_s,
        "report": msgspec.to_builtins(checked.report),
    }
    return json.dumps(document, indent=1)


def _fleet(text: str) -> Fleet:
    scenario, size, seed = text.split(":")
    if scenario not in ALL_SCENARIOS or int(size) < runs.SMALLEST:
        raise ValueError(text)
    return Fleet(scenario, int(size), int(seed))


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--seeds", default=_HELD_OUT, metavar="WORD", help="the word that all seeds come from")
    add("--scenario", nargs="+", action="extend", metavar="PATTERN", help=f"of: {', '.join(ALL_SCENARIOS)}")
    add("--nodes", type=int, default=200_000, help="how many idle nodes to test in all")
    add("--largest", type=int, default=runs.LARGEST, help="the most nodes in one fleet")
    add("--processes", type=int, default=2)
    add("--no-counters", dest="counters", action="store_false", help="read no switch's error counters")
    add("--verbose", action="store_true", help="print each wrong or missed verdict, with its fleet")
    add("--json", type=Path, metavar="FILE", help="also write the counts there")
    add("--replay", type=_fleet, metavar="SCENARIO:SIZE:SEED", help="print one fleet's faults and report")
    arguments = parser.parse_args()
    if min(arguments.nodes, arguments.processes) < 1 or arguments.largest < runs.SMALLEST:
        parser.error(f"--nodes and --processes must be at least 1, and --largest at least {runs.SMALLEST}")
    patterns = arguments.scenario or list(SCENARIOS)
    for pattern in patterns:
        if not fnmatch.filter(ALL_SCENARIOS, pattern):
            parser.error(f"no scenario matches {pattern!r}: --help lists them")
    arguments.scenario = [
        name for name in ALL_SCENARIOS if any(fnmatch.fnmatch(name, each) for each in patterns)
    ]
    return arguments


def main() -> int:
    arguments = _arguments()
    # The order of a set must not differ between a run and its replay.
    os.environ["PYTHONHASHSEED"] = "0"
    processes = multiprocessing.get_context("spawn")
    if arguments.replay:
        with processes.Pool(1) as pool:
            print(pool.apply(_replay, [arguments.replay, arguments.counters]))
        return 0
    scenarios = [ALL_SCENARIOS[name] for name in arguments.scenario]
    fleets = list(runs.fleets(scenarios, arguments.nodes, arguments.largest, arguments.seeds))
    with processes.Pool(arguments.processes, gc.set_threshold, [_COLLECT_AFTER_OBJECTS]) as pool:
        score_of = functools.partial(_score, with_counters=arguments.counters)
        results = dict(pool.imap_unordered(score_of, sorted(fleets, key=lambda fleet: -fleet.size)))
    scores = {name: Score() for name in arguments.scenario}
    total = Score()
    for fleet in fleets:
        scores[fleet.scenario].add(results[fleet])
        total.add(results[fleet])
    if arguments.verbose:
        print(*total.mistakes, "", sep="\n")
    sizes = [fleet.size for fleet in fleets]
    print(f"{len(fleets):,} simulated fleets of {min(sizes)} to {max(sizes):,} nodes ({arguments.seeds}).")
    rows = scores | {"**Total**": total}
    print("", tables.by_scenario(rows), tables.by_fault(total), tables.of_scanner(rows), "", sep="\n\n")
    for name, score in scores.items():
        if below := tables.missed_targets(score):
            print(f"- Below a target in {name}: {'; '.join(below)}.")
    missed = tables.missed_targets(total)
    print(f"\nMissed in total: {'; '.join(missed)}." if missed else "\nThe total meets every target.")
    if arguments.json:
        counts = {name: vars(score) for name, score in scores.items()}
        document = {"seeds": arguments.seeds, "scenarios": counts, "total": vars(total), "missed": missed}
        arguments.json.write_text(json.dumps(document, indent=1) + "\n")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
