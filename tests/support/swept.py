"""A fabric in memory that can be swept, and a `LinkWatch` that sweeps it every 30 s."""

from collections import defaultdict

import msgspec

from railwatch.faults.overrides import RuleOverrides
from railwatch.links import entries, findings
from railwatch.links.expected import StoredSwitch
from railwatch.links.sweep import Sweep
from railwatch.links.watch import LinkWatch, OpenTroubles
from railwatch.topology import tiers
from railwatch.topology.fabric import Cable, End, Fabric


class Wiring:
    """leafN has hosts nN1, nN2 and so on, and its uplinks from port 33. The monitor is on leaf1."""

    def __init__(self, leaves=4, spines=8, parallel=4, hosts=4):
        self.guids = {}
        self.cables = []
        # The ports whose cables are out, and the switches that are off.
        self.out = set()
        self.off = set()
        self.errors = defaultdict(dict)
        self.data = {}
        self.failure = None
        for leaf in range(1, leaves + 1):
            for port in range(1, hosts + 1):
                self.add_host(f"n{leaf}{port}", f"leaf{leaf}", port)
            for index in range(spines * parallel):
                spine, lane = divmod(index, parallel)
                self.join(f"leaf{leaf}", 33 + index, f"spine{spine + 1}", (leaf - 1) * parallel + lane + 1)

    def guid(self, name):
        # Real GUIDs use all 64 bits.
        return self.guids.setdefault(name, 2**64 - 1 - len(self.guids))

    def end(self, switch, port):
        return End(self.guid(switch), port, switch, True)

    def add_host(self, host, switch, port):
        self.cables.append(
            Cable(End(self.guid(host), 1, "mlx5_0", False, host), self.end(switch, port), "4xNDR")
        )

    def join(self, lower, lower_port, upper, upper_port, rate="4xNDR"):
        self.cables.append(Cable(self.end(lower, lower_port), self.end(upper, upper_port), rate))

    def at(self, switch, port):
        return next(cable for cable in self.cables if (switch, port) in _places(cable))

    def change(self, switch, port, **fields):
        cable = self.at(switch, port)
        self.cables[self.cables.index(cable)] = cable._replace(**fields)

    def change_switch(self, old, **fields):
        self.cables = [
            Cable(*(end._replace(**fields) if end.name == old else end for end in cable[:2]), cable.rate)
            for cable in self.cables
        ]

    def count(self, switch, port, **rises):
        totals = self.errors[self.guid(switch), port]
        for name, rise in rises.items():
            totals[name] = totals.get(name, 0) + rise

    def read(self, **more):
        up = [c for c in self.cables if self.out.isdisjoint(_places(c)) and self.off.isdisjoint(_names(c))]
        reached = tiers.reach(self.guid("leaf1"), defaultdict(set, Fabric(tuple(up)).neighbors))
        cables = tuple(cable for cable in up if cable.far.guid in reached)
        errors = {port: dict(totals) for port, totals in self.errors.items() if port[0] in reached}
        return Sweep(Fabric(cables), errors, dict(self.data), **more)

    async def sweep(self):
        if self.failure:
            raise self.failure
        return self.read()

    read_errors = sweep


def _places(cable):
    return [(end.name, end.port) for end in cable[:2]]


def _names(cable):
    return [end.name for end in cable[:2]]


class Swept(Wiring):
    def __init__(self, overrides=None, **shape):
        super().__init__(**shape)
        self.overrides = overrides or RuleOverrides()
        self.watch = LinkWatch(self.overrides)
        self.nodes = findings.Nodes()
        self.now_s = 0.0
        self.stored = {}

    def step(self, times=1, every_s=30, **more):
        for _ in range(times):
            self.now_s += every_s
            self.watch.take(self.read(**more), self.now_s)
        return self.faults

    def restart(self):
        for switch in self.watch.expected.take_unstored():
            self.stored[switch.guid] = switch
        text = msgspec.json.encode((list(self.stored.values()), self.watch.open_troubles))
        self.watch = LinkWatch(
            self.overrides, *msgspec.json.decode(text, type=tuple[list[StoredSwitch], OpenTroubles])
        )

    @property
    def found(self):
        return list(findings.findings(self.watch.state, self.nodes, self.overrides))

    @property
    def faults(self):
        return sorted((each.finding.rule.code, each.subject.label) for each in self.found)

    @property
    def rule(self):
        """Of the only fault."""
        [only] = self.found
        return only.finding.rule

    def link(self, switch, port):
        links = entries.entries(self.watch.state)[1]
        return next(
            each for each in links if (switch, port) in ((each.a, each.a_port), (each.b, each.b_port))
        )

    def switch(self, name):
        return next(each for each in entries.entries(self.watch.state)[0] if each.name == name)
