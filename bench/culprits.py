"""Scores the search for culprits on simulated fleets, beside a rendering of the two-pass method."""

import argparse
import multiprocessing
import random
import sys
from collections import Counter
from typing import NamedTuple

from bench.fleets import Fleet
from railwatch.checks.search import verdicts
from railwatch.checks.search.layout import Layout
from railwatch.checks.search.metric import Metric
from railwatch.checks.search.planner import MAX_ROUNDS, Search

METRICS = (Metric("gpu", "", 1, "gpu"), Metric("rail", "", 2, "nic"))
# A healthy result is 100. The stock threshold of the two-pass method lets a pair lose a fifth.
TWO_PASS_THRESHOLD = 80


class Outcome(NamedTuple):
    # Of kind and id.
    named: set[tuple[str, str]]
    suspected: set[tuple[str, str]]
    rounds: int


def search(fleet: Fleet) -> Outcome:
    searching = Search(Layout(fleet.topology, fleet.nodes), METRICS, seed=0)
    while tests := searching.next_round():
        for test, values in zip(tests, fleet.measure([test.nodes for test in tests]), strict=True):
            searching.record(test.metrics[0], test.nodes, values)
    found = {(verdict.kind, verdict.id) for verdict in verdicts.conclude(searching)}
    named = {each for each in found if each[0] in verdicts.CULPRITS}
    return Outcome(named, found - named, searching.rounds)


def two_pass(fleet: Fleet) -> Outcome:
    """Pairs within racks, each as fast as its slowest part; then each suspect with a node that passed."""
    rng = random.Random(0)

    def passes(pair: tuple[str, ...]) -> bool:
        # A collective gives one result, and so has one draw of the noise.
        slowest = min(
            (
                fault.speed
                for fault in fleet.faults.values()
                if fault.nodes & set(pair) and rng.random() < fault.duty
            ),
            default=1,
        )
        fleet.measurements += 2
        return (
            100 * slowest * rng.gauss(1, 0.03) * (0.5 if rng.random() < 1 / 200 else 1) >= TWO_PASS_THRESHOLD
        )

    failed = set()
    for leaf in fleet.topology.leaves:
        nodes = rng.sample(leaf.nodes, len(leaf.nodes))
        if len(nodes) % 2:
            nodes.append(nodes[0])
        passed = [node for pair in zip(nodes[::2], nodes[1::2], strict=True) if passes(pair) for node in pair]
        for index, node in enumerate(node for node in leaf.nodes if node not in passed):
            if not passed or not passes((node, passed[index % len(passed)])):
                failed.add(("node", node))
    return Outcome(failed, set(), 2)


def score(job: tuple[str, str, int]) -> tuple[str, str, Counter[str]]:
    method, case, number = job
    seed = f"{SEEDS}/{case}/{number}"
    fleet = Fleet(seed, 0 if case == "sound" else random.Random(seed).randint(1, 5), case == "intermittent")
    outcome = (search if method == "Railwatch" else two_pass)(fleet)
    faults = list(fleet.faults.values())
    found = [fault for fault in faults if (fault.kind, fault.id) in outcome.named]
    recalled = [
        fault for fault in faults if fault in found or any(fleet.encloses(outer, fault) for outer in found)
    ]
    named_nodes = {identity.partition("/")[0] for _, identity in outcome.named}
    counts = Counter(
        fleets=1,
        faults=len(faults),
        named=len(outcome.named),
        right=len(found),
        recalled=len(recalled),
        # More than the two-pass method claims to do, for a fair look at it.
        node_named=sum(fault in recalled or bool(fault.nodes & named_nodes) for fault in faults),
        flaky=sum(fault not in recalled and ("flaky", fault.id) in outcome.suspected for fault in faults),
        accused=bool(outcome.named),
        suspected=bool(outcome.suspected),
        rounds=outcome.rounds,
        nodes=len(fleet.nodes),
        measurements=fleet.measurements,
    )
    counts[f"{outcome.rounds} rounds"] = 1
    if (
        VERBOSE
        and method == "Railwatch"
        and case != "intermittent"
        and (len(recalled), len(found), outcome.suspected) != (len(faults), len(outcome.named), set())
    ):
        print(seed, len(fleet.nodes), [(f.id, round(f.speed, 2)) for f in faults], outcome, flush=True)
    return method, case, counts


def report(method: str, totals: dict[str, Counter[str]]) -> bool:
    faulty = totals["faulty"]
    healthy = totals["sound"]
    intermittent = totals["intermittent"]
    both = faulty + healthy
    precision = faulty["right"] / max(1, faulty["named"])
    recall = faulty["recalled"] / faulty["faults"]
    rounds = max(int(key.split()[0]) for key in both + intermittent if key.endswith(" rounds"))
    named, flaky = (intermittent[key] / intermittent["faults"] for key in ("recalled", "flaky"))
    wrong_names = intermittent["named"] - intermittent["right"]
    print(f"""{method}
  precision {precision:.4f}, recall {recall:.4f}: {faulty["faults"]:,} faults in {faulty["fleets"]:,} fleets
  recall if naming the fault's node were enough: {faulty["node_named"] / faulty["faults"]:.4f}
  of {healthy["fleets"]:,} healthy fleets, {healthy["accused"]} had a culprit \
and {healthy["suspected"]} a suspect
  rounds: at most {rounds}, and {both["rounds"] / both["fleets"]:.1f} on average
  tests of each node: {both["measurements"] / both["nodes"]:.2f}
  of {intermittent["faults"]:,} faults that show half of the time: {named:.1%} named, \
{flaky:.1%} called flaky, and {wrong_names} wrong names""")
    return (
        min(precision, recall) >= 0.99
        and 200 * healthy["accused"] < healthy["fleets"]
        and rounds <= MAX_ROUNDS
    )


def main() -> int:
    global SEEDS, VERBOSE
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "--seeds", default="unseen", help="tune with any other word, and keep this one unseen"
    )
    parser.add_argument("--faulty", type=int, default=1000)
    parser.add_argument("--verbose", action="store_true", help="print each fleet that was judged wrongly")
    options = parser.parse_args()
    SEEDS = options.seeds
    VERBOSE = options.verbose
    # These names are part of each fleet's seed, so the healthy fleets stay "sound".
    cases = {"faulty": options.faulty, "sound": 2 * options.faulty, "intermittent": options.faulty // 4}
    totals = {method: {case: Counter[str]() for case in cases} for method in ("Railwatch", "Two passes")}
    jobs = [
        (method, case, number)
        for method in totals
        for case, count in cases.items()
        for number in range(count)
    ]
    with multiprocessing.get_context("fork").Pool() as pool:
        for method, case, counts in pool.imap_unordered(score, jobs, 8):
            totals[method][case] += counts
    print("Simulated fleets of 8 to 4,096 nodes.")
    met, _ = (report(method, own) for method, own in totals.items())
    return int(not met)


SEEDS = ""
VERBOSE = False

if __name__ == "__main__":
    sys.exit(main())
