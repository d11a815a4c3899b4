"""Runs the tests of RDMA ports: between two nodes, between two ports of a node, and of one port alone.

A test adds its result to the check's outcome, and returns it. It raises NotTested if a node cannot take part.
"""

import contextlib
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence

from railwatch.checks import error_rates, kinds, rail_trials
from railwatch.checks.rail_trials import MANY_QUEUE_PAIRS, Load, Reading, Route
from railwatch.checks.targets import Target
from railwatch.checks.trials import FoundDefect, PathErrors, TestResult
from railwatch.checks.verdict import Defect
from railwatch.leader.checks.tester import START_UP_S, NotTested, Tester

# Eight tries of 4.096 us x 2^14, which is perftest's default. Two rails need not be connected at all, and
# this shows it in about half a second.
_SHORT_TIMEOUT = 14


async def pair(
    tester: Tester,
    pair: Sequence[Target],
    lanes: Collection[str],
    *,
    queue_pairs: int = 1,
    read_counters: bool = False,
) -> TestResult:
    """Measures these rails in turn, in both directions at once."""
    test = _PortTest(
        tester, tester.new_result(kinds.RAIL, pair), Load(queue_pairs=queue_pairs), read_counters
    )
    # Each pair starts on another rail, so that pairs which cross the same racks seldom meet on a link.
    routes = rail_trials.same_rails(pair[0], lanes)
    first = zlib.crc32(repr((test.result.round, test.result.nodes)).encode()) % len(routes)
    await test.run(routes[first:] + routes[:first])
    test.result.values = {lane: test.result.values[lane] for lane in lanes if lane in test.result.values}
    return test.keep()


async def load(
    tester: Tester, pair: Sequence[Target], lanes: Collection[str], duration_s: float
) -> TestResult:
    """Loads these rails all at once. Error counters that rise are defects."""
    traffic = Load(duration_s, in_turn=False, queue_pairs=MANY_QUEUE_PAIRS)
    test = _PortTest(tester, tester.new_result(kinds.RAIL, pair), traffic, read_counters=True)
    await test.run(rail_trials.same_rails(pair[0], lanes))
    test.result.defects += test.risen_counters
    result = test.keep()
    await add_switch_errors(tester, {result.nodes: lanes}, [result])
    return result


async def add_switch_errors(
    tester: Tester, loaded: Mapping[tuple[str, ...], Collection[str]], results: Iterable[TestResult]
) -> None:
    """Adds to the results of a load what the switches counted. `loaded` has each group's rails."""
    if not await tester.switch_counters.read():
        return
    of_node = {node: result for result in results for node in result.nodes}
    in_use = [(node, lane) for nodes, lanes in loaded.items() for node in nodes for lane in lanes]
    for (node, lane), errors in tester.switch_counters.log.at_ports(in_use).items():
        label = tester.targets[node].label(lane)
        if errors.is_own:
            of_node[node].defects.append(FoundDefect(node, label, Defect.ERROR_COUNTERS, errors.text))
        else:
            of_node[node].path_errors.append(PathErrors(node, label, errors.text, link_dropped=False))


async def crowd(tester: Tester, pair: Sequence[Target], lanes: Collection[str], duration_s: float) -> None:
    """Loads these rails all at once, and keeps no result. The other tests judge whatever fails here."""
    traffic = Load(duration_s, in_turn=False, queue_pairs=MANY_QUEUE_PAIRS)
    test = _PortTest(tester, tester.new_result(kinds.UPLINKS, pair, in_baselines=False), traffic)
    tester.switch_counters.log.add_traffic(test.result.nodes, lanes)
    with contextlib.suppress(NotTested):
        await test.run_once(rail_trials.same_rails(pair[0], lanes))


async def loopback(tester: Tester, target: Target, lanes: Collection[str]) -> TestResult:
    """Each of these ports in turn writes to itself, which uses its adapter and PCIe link, and no cable."""
    result = tester.new_result(kinds.LOOPBACK, [target], in_baselines=False)
    test = _PortTest(tester, result, Load(both_ways=False))
    # Adapters differ in how far a loopback exceeds the link rate, and that excess is of no use to a job.
    test.limit_gbit_per_s = {lane: target.ports[lane].gbit_per_s for lane in lanes}
    await test.run(rail_trials.same_rails(target, lanes))
    return test.keep()


async def own_ports(tester: Tester, target: Target, pairs_of_lanes: Iterable[Sequence[str]]) -> TestResult:
    """Measures each pair of the node's own ports in turn, through the fabric. A lane gets its best pair."""
    result = tester.new_result(kinds.OWN_RAILS, [target], in_baselines=False)
    test = _PortTest(
        tester, result, Load(queue_pairs=MANY_QUEUE_PAIRS, timeout=_SHORT_TIMEOUT), read_counters=True
    )
    rails = ([target.ports[lane].rail for lane in lanes] for lanes in pairs_of_lanes)
    routes = sorted({(min(each), max(each)) for each in rails})
    layers = {
        device.rail: device.info.get("link_layer")
        for device in target.inventory.devices
        if device.HasField("rail")
    }
    # An InfiniBand port cannot even address an Ethernet port.
    apart = {route: (0.0, 0.0) for route in routes if layers.get(route[0]) != layers.get(route[1])}
    rail_trials.record(result, Reading(rates=apart))
    await test.run([route for route in routes if route not in apart])
    return test.keep()


class _PortTest:
    """One test's rounds: on pyverbs, or on perftest where a node's CPU is too slow for pyverbs."""

    def __init__(self, tester: Tester, result: TestResult, load: Load, read_counters: bool = False) -> None:
        self.result = result
        self.risen_counters: list[FoundDefect] = []
        self.limit_gbit_per_s: dict[str, float] = {}
        self._tester = tester
        self._load = load._replace(traffic_class=tester.check.traffic_class, pkey=tester.check.pkey)
        self._read_counters = read_counters

    def keep(self) -> TestResult:
        for found in self.risen_counters:
            ports = self._tester.targets[found.node].ports
            self.result.erring.update(
                (found.node, lane) for lane in ports if ports[lane].label == found.device
            )
        self._tester.keep(self.result)
        return self.result

    async def run(self, routes: list[Route]) -> None:
        engines = self._tester.engines
        tried_perftest = engines.needs_perftest(self.result.nodes)
        if tried_perftest:
            measured = await self._by_perftest(routes)
            routes = [route for route in routes if route not in measured]
        readings = await self._rounds(routes, self._load, self.result)
        for reading in readings:
            engines.cpu_limited |= reading.cpu_limited
        limited = [route for reading in readings for route in reading.at_least]
        measured = set()
        if limited and not tried_perftest and engines.needs_perftest(self.result.nodes):
            measured = await self._by_perftest(limited)
        for reading in readings:
            for route in measured:
                reading.at_least.pop(route, None)
            rail_trials.record(self.result, reading, self.limit_gbit_per_s)

    async def run_once(self, routes: list[Route]) -> None:
        """For its traffic alone. A node that refuses it gets no gap."""
        await self._rounds(routes, self._load, self.result, optional=True)

    async def _by_perftest(self, routes: list[Route]) -> set[Route]:
        """Returns the routes that it measured. Its failures are left for pyverbs to confirm.

        perftest needs a TCP connection between the nodes too, so it has more ways to fail.
        """
        unkept = TestResult(self.result.round, self.result.test, self.result.nodes)
        try:
            readings = await self._rounds(routes, self._load._replace(perftest=True), unkept, optional=True)
        except NotTested as cause:
            if cause.node not in self._tester.participants.leased:
                raise
            self._tester.engines.no_perftest.add(cause.node)
            return set()
        rates = {route: both for each in readings for route, both in each.rates.items() if all(both)}
        rail_trials.record(self.result, Reading(rates=rates), self.limit_gbit_per_s)
        return set(rates)

    async def _rounds(
        self, routes: list[Route], load: Load, result: TestResult, optional: bool = False
    ) -> list[Reading]:
        """The routes that a failure cut short are run again, without the one that failed.

        A timeout is added to the `result`.
        """
        nodes = (result.nodes[0], result.nodes[-1])
        readings = []
        while routes:
            errors_before = len(result.errors)
            timeout_s = START_UP_S + load.turn_s * (len(routes) if load.in_turn else 1)
            measurements, tally = await self._tester.perform(
                rail_trials.round_of(nodes, routes, load),
                result,
                timeout_s,
                settle=self._read_counters,
                optional=optional,
            )
            if len(result.errors) > errors_before:
                unfinished = {task.node for task in tally.tasks.values() if task.leads and not task.done}
                for node in unfinished or nodes:
                    result.worker_errors.setdefault(node, result.errors[-1].text)
                break
            reading = rail_trials.read(tally, measurements)
            readings.append(reading)
            if self._read_counters:
                self.risen_counters += error_rates.rising_errors(tally, measurements)
                self.result.path_errors += error_rates.path_errors(tally)
            if not reading.errors and not reading.worker_failures:
                break
            ended = {*reading.rates, *reading.at_least, *reading.worker_failures}
            routes = [route for route in routes if route not in ended]
        return readings
