"""Follows the fabric from sweep to sweep."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from railwatch.devices import ports
from railwatch.errors import RailwatchError
from railwatch.faults import link_rules
from railwatch.faults.overrides import RuleOverrides
from railwatch.links.blame import Blame, Trouble, many_at_one_switch
from railwatch.links.episodes import Congestion, Episode, Episodes
from railwatch.links.expected import ExpectedFabric, LinkKey, StoredSwitch, switch_ends
from railwatch.links.impact import UplinkCapacity
from railwatch.links.outages import Outages
from railwatch.links.report import LinkState
from railwatch.links.rises import Interval, Reading
from railwatch.links.speeds import expected_rates
from railwatch.links.state import FabricState, Symptom
from railwatch.links.sweep import Sweep
from railwatch.topology.fabric import Cable, Fabric, gbit_per_s
from railwatch.util.text import quoted


class OpenTroubles(Struct):
    """Stored, so that a restart clears nothing that it has not seen to be healthy."""

    down: list[LinkKey] = []
    dead: list[int] = []
    unreachable: list[int] = []
    # With the rate that each has.
    slow: list[tuple[LinkKey, str]] = []
    episodes: list[Episode] = []
    blamed: list[tuple[Trouble, int]] = []


class LinkWatch:
    """`take` and `accept` each leave a new `state`."""

    def __init__(
        self,
        overrides: RuleOverrides,
        switches: Iterable[StoredSwitch] = (),
        stored: OpenTroubles | None = None,
    ) -> None:
        stored = stored or OpenTroubles()
        self.expected = ExpectedFabric(switches)
        self._outages = Outages(stored.down, stored.dead, stored.unreachable)
        self._slow = dict(stored.slow)
        self._episodes = Episodes(overrides, stored.episodes)
        self._congestion = Congestion(overrides, stored.episodes)
        self._last: Reading | None = None
        self._seen: dict[LinkKey, Cable] = {}
        self._answered: set[int] = set()
        self._interval: Interval | None = None
        # By switch, the links that dropped together between the last two sweeps.
        self.bounces: dict[int, set[LinkKey]] = {}
        self._fabric: Fabric | None = None
        self._follow_expected()
        self._blame = Blame(stored.blamed, self._symptoms())
        self._conclude()

    @property
    def open_troubles(self) -> OpenTroubles:
        return OpenTroubles(
            sorted(self._outages.down),
            sorted(self._outages.dead),
            sorted(self._outages.unreachable),
            sorted(self._slow.items()),
            sorted((*self._episodes.open.values(), *self._congestion.open.values())),
            sorted(self._blame.switch_of.items()),
        )

    def take(self, sweep: Sweep, now_s: float) -> None:
        """`now_s` is monotonic."""
        before = self._last
        if not before or (sweep.fabric.cables, sweep.is_partial) != (
            before.sweep.fabric.cables,
            before.sweep.is_partial,
        ):
            self._take_cables(sweep)
        self._last = Reading(sweep, self._seen.keys(), now_s)
        links = self.expected.links
        returned = [key for key in self._outages.down if key in self._seen]
        self._outages.take(self.expected, links.keys() - self._seen.keys(), self._answered, sweep, now_s)
        self._slow = {key: rate for key, rate in self._slow.items() if key not in self._outages.down}
        if before:
            self._interval = Interval(self.expected, before, self._last, self._interval)
            self._episodes.take(self._interval, self._own_flaps(self._interval, returned), self._outages.down)
            self._congestion.take(self._interval)
            self._congestion.keep_only(links.keys() - self._outages.down)
        self._conclude()

    def accept(self, parts: Sequence[str]) -> list[str]:
        """Makes these parts, or all, expected as they are now. Returns a line for each change."""
        links = self.expected.links
        keys = {key for part in parts for key in self._links_named(part)} if parts else set(links)
        outages = self._outages
        lost = outages.dead | outages.unreachable
        gone = outages.down | {link.key for guid in lost for link in self.expected.fabric.links_of[guid]}
        if self._last and not self._last.sweep.is_partial:
            gone |= links.keys() - self._seen.keys()
        gone &= keys
        rates = {key: rate for key, rate in self._slow.items() if key in keys and key not in gone}
        counted = keys & {each.link for each in self.open_troubles.episodes} - gone
        switches = self.expected.fabric.switch_names
        self.expected.accept(gone, rates)
        self._episodes.keep_only(links.keys() - keys)
        self._congestion.keep_only(links.keys() - keys)
        self._follow_expected()
        self.bounces = {}
        self._conclude()
        removed = switches.keys() - self.expected.fabric.switch_names.keys()
        changes = [f"switch {switches[guid]} and its links are no longer expected" for guid in removed]
        for key in gone:
            if removed.isdisjoint(end.guid for end in switch_ends(links[key])):
                changes.append(f"{links[key].name} is no longer expected")
        changes += [f"{links[key].name} is now expected at {rate}" for key, rate in rates.items()]
        changes += [f"{links[key].name} is now judged only by what it counts from now on" for key in counted]
        return sorted(changes)

    def _links_named(self, part: str) -> list[LinkKey]:
        found = [
            key
            for key, link in self.expected.links.items()
            if part == link.name
            or any(part in (end.owner, end.host, f"{end.owner}:{end.port}") for end in link[:2])
        ]
        if not part or not found:
            raise RailwatchError(
                f"the fabric has no switch, host or port {quoted(part)}: `railwatch fabric links` lists them"
            )
        return found

    def _take_cables(self, sweep: Sweep) -> None:
        seen = {cable.key: cable for cable in sweep.fabric.cables if cable.far.is_switch}
        if not seen:
            raise RailwatchError("the sweep reached no switch: the link of the monitor's host may be down")
        fresh = [cable for key, cable in seen.items() if self._seen.get(key) != cable]
        self._seen = seen
        self._answered = set(sweep.fabric.switch_names)
        self.expected.learn(fresh, seen.keys(), self._answered, sweep.is_partial)
        self._follow_expected()

    def _follow_expected(self) -> None:
        expected = self.expected
        if expected.fabric is not self._fabric:
            self._fabric = expected.fabric
            self._rates = expected_rates(expected)
            self._capacity = UplinkCapacity(expected, self._rates)
            self._outages.keep_only_expected(expected)
            self._episodes.keep_only(expected.links.keys())
            self._congestion.keep_only(expected.links.keys())
        rates = self._slow | {key: cable.rate for key, cable in self._seen.items() if gbit_per_s(cable.rate)}
        self._slow = {
            key: rate
            for key, rate in rates.items()
            if gbit_per_s(rate) < gbit_per_s(self._rates.get(key, ""))
        }

    def _own_flaps(self, interval: Interval, returned: list[LinkKey]) -> dict[LinkKey, int]:
        """Of trunks, less those that are a switch's. An outage that a sweep saw counts when it ends."""
        links = self.expected.links
        flaps = {key: count for key, count in interval.drops.items() if links[key].is_trunk}
        self.bounces = many_at_one_switch(flaps, self.expected)
        for key in set[LinkKey]().union(*self.bounces.values()):
            del flaps[key]
        for key in returned:
            if links[key].is_trunk and Trouble(key, LinkState.DOWN) not in self._blame.switch_of:
                flaps[key] = 1
        return flaps

    def _symptoms(self) -> dict[Trouble, Symptom]:
        found = {
            Trouble(key, LinkState.DOWN): Symptom(link_rules.DOWN.summary, 1.0) for key in self._outages.down
        }
        for key, rate in self._slow.items():
            expected = self._rates[key]
            text = f"The link runs at {rate} (expected {expected})"
            found[Trouble(key, LinkState.DEGRADED)] = Symptom(
                text, 1 - gbit_per_s(rate) / gbit_per_s(expected)
            )
        errors = defaultdict(list)
        for (key, code), episode in sorted(self._episodes.open.items()):
            if code == ports.FLAPPING.code:
                # Routes cannot rely on it, so all of it counts as lost.
                found[Trouble(key, LinkState.FLAPPING)] = Symptom(
                    f"The link is flapping: {episode.text}", 1.0
                )
            else:
                errors[key].append(episode)
        for key, own in errors.items():
            text = f"{self._end_name(own[0])} counted {own[0].text}"
            found[Trouble(key, LinkState.ERRORS)] = Symptom(text, episodes=tuple(own))
        for key, episode in self._congestion.open.items():
            text = f"The link is congested: at {self._end_name(episode)}, {episode.text}"
            found[Trouble(key, LinkState.CONGESTED)] = Symptom(text)
        return found

    def _end_name(self, episode: Episode) -> str:
        guid, port = episode.port
        return f"{self.expected.fabric.switch_names[guid]} port {port}"

    def _conclude(self) -> None:
        expected = self.expected
        symptoms = self._symptoms()
        self._blame.take_trunks(symptoms.keys(), expected, self._last.at_s if self._last else 0.0)
        rising = {
            trouble.link: any(map(self._episodes.has_just_risen, symptom.episodes))
            for trouble, symptom in symptoms.items()
            if symptom.episodes and not expected.links[trouble.link].is_trunk
        }
        if rising:
            self._blame.take_hosts(rising, self._episodes.showing(), self._seen.keys(), expected)
        losses: dict[LinkKey, float] = defaultdict(float)
        for trouble, symptom in symptoms.items():
            losses[trouble.link] = max(losses[trouble.link], symptom.loss)
        for guid in self._outages.dead:
            losses |= {link.key: 1.0 for link in expected.fabric.links_of[guid]}
        self.state = FabricState(
            fabric=expected.fabric,
            links=expected.links,
            rates=self._rates,
            capacity=self._capacity,
            seen=self._seen,
            answered=self._answered,
            interval=self._interval,
            dead=frozenset(self._outages.dead),
            unreachable=frozenset(self._outages.unreachable),
            symptoms=symptoms,
            switch_of=dict(self._blame.switch_of),
            lost=self._capacity.lost(losses),
        )
