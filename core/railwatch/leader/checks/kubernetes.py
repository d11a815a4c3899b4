"""A check that is a workload on Kubernetes: launches it round by round, and waits for its results."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Collection, Iterable, Mapping, Sequence

from railwatch.checks import launches
from railwatch.checks.launch_results import LaunchResults
from railwatch.checks.launches import Node, Share
from railwatch.checks.outcome import Outcome
from railwatch.checks.workload import Listing
from railwatch.errors import RailwatchError
from railwatch.leader.checks.kubectl import Client, Release
from railwatch.runtime.tasks import all_of
from railwatch.topology.graph import Topology

TIMEOUT_S = 600.0
_POLL_S = 2.0
# Our choice: a deleted pod has 30 s to stop by default, and one on a node that is down never does.
_SHUTDOWN_S = 45.0


async def run(outcome: Outcome, run_id: str, names: Sequence[str], topology: Topology, seed: int) -> None:
    check = outcome.check
    client = Client(check.launch)
    nodes, unmatched = launches.match_nodes(names, await client.nodes())
    for name, reason in unmatched.items():
        outcome.skip_unavailable(name, f"unreachable: {reason}")
    if not nodes:
        return
    rounds, skipped = launches.rounds_of(check, nodes, topology, seed, lambda name: name in outcome.passes)
    outcome.skipped |= skipped
    numbers = itertools.count(1)
    unlaunched = "the check ended before this node's launch"
    old_releases: list[Release] = []
    old_pods: set[str] = set()
    try:
        for planned in rounds:
            # A group that could not be tested once would only wait as long again.
            shares = [
                each for each in planned if not each.group or outcome.unavailable.isdisjoint(each.nodes)
            ]
            releases = []
            for share in shares:
                launch_id = f"{run_id}-{next(numbers)}" if check.launch.is_split else run_id
                releases.append(
                    Release(client, launch_id, [nodes[name] for name in share.nodes], share.variables)
                )
            if shares:
                await _wait_for_shutdown(outcome, client, old_releases, old_pods)
                old_pods = await _round(outcome, client, nodes, shares, releases)
                old_releases = releases
        unlaunched = "no node passed that could have been its partner"
    finally:
        for name in nodes.keys() - outcome.tested - outcome.skipped.keys():
            outcome.skip_unavailable(name, unlaunched)


async def _wait_for_shutdown(
    outcome: Outcome, client: Client, releases: Sequence[Release], pods: Collection[str]
) -> None:
    """Pods outlive their launch. A label that one sets as it stops would be taken for the next round's."""
    if not pods or not outcome.check.result_label:
        return
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_SHUTDOWN_S):
            while not (await _listing(outcome, client, releases)).have_ended(pods):
                await asyncio.sleep(_POLL_S)


async def _round(
    outcome: Outcome,
    client: Client,
    nodes: Mapping[str, Node],
    shares: Sequence[Share],
    releases: Sequence[Release],
) -> set[str]:
    """Returns the uids of the pods that were seen."""
    label = outcome.check.result_label
    members = [[nodes[name].name for name in share.nodes] for share in shares]
    # A label that a node has now is from an earlier run or round.
    if stale := sorted((await _labels(client, label)).keys() & set().union(*members)):
        await client.remove_label(label, stale)
    outcome.begin_round(sum(1 if each.group else len(each.nodes) - len(each.partners) for each in shares))
    results = LaunchResults(outcome, shares, nodes)
    pods: set[str] = set()
    try:
        await all_of(release.create() for release in releases)
        while True:
            listing = await _listing(outcome, client, releases)
            workloads = [
                listing.workload(release.objects, own) for release, own in zip(releases, members, strict=True)
            ]
            pods.update(*(workload.pods for workload in workloads))
            to_stop = results.update(workloads, await _labels(client, label), time.monotonic())
            if results.is_done:
                break
            await all_of(releases[index].remove() for index in to_stop)
            await asyncio.sleep(_POLL_S)
    finally:
        results.end()
        left = await _remove(outcome, releases)
    if left:
        raise RailwatchError("; ".join(left))
    return pods


async def _listing(outcome: Outcome, client: Client, releases: Sequence[Release]) -> Listing:
    try:
        return await client.listing(each for release in releases for each in release.objects)
    except RailwatchError as error:
        if not outcome.check.result_label:
            raise
        # The labels still give the results, as to a user who may not list pods.
        note = f"the workload's pods could not be watched: {error}"
        if note not in outcome.notes:
            outcome.notes.append(note)
        return Listing(())


async def _labels(client: Client, label: str) -> dict[str, str]:
    return {node.name: node.labels[label] for node in await client.nodes() if label in node.labels}


async def _remove(outcome: Outcome, releases: Iterable[Release]) -> list[str]:
    """Neither one that cannot be removed, nor a timeout or Ctrl-C that comes now, leaves the others behind.

    Returns what is left. That goes in the notes too, since the error of a cancelled check reaches nobody.
    """
    removals = asyncio.gather(*(release.remove() for release in releases), return_exceptions=True)
    cancellation = None
    while not removals.done():
        try:
            await asyncio.shield(removals)
        except asyncio.CancelledError as error:
            cancellation = error
    left = [str(error) for error in removals.result() if error]
    outcome.notes += left
    if cancellation:
        raise cancellation
    return left
