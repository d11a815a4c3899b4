"""When a link's errors, flaps and congestion become a fault, and when that is over.

Errors and flaps have the thresholds of the agent's rules. A repair shows only as their absence. So an episode
ends after twice as many quiet sweeps as it last took to reach the threshold: two after a flood, and up to the
rule's quiet period after a trickle. Each time that it comes back, that number doubles.
"""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from railwatch.devices import ports
from railwatch.faults import link_rules
from railwatch.faults.model import Severity
from railwatch.faults.overrides import RuleOverrides
from railwatch.faults.rules import span
from railwatch.links.expected import LinkKey
from railwatch.links.rises import Interval, Rise
from railwatch.links.sweep import SwitchPort
from railwatch.util.text import counted

RATES = {
    rate.rule.code: rate
    for rate in (*ports.CABLE_RATES, ports.Rate(ports.FLAPPING, "link flap", counters=()))
}


_MAX_DOUBLINGS = 16
# Our choice, for sweeps that are seconds apart: a fault must last long enough for someone to list it.
_LEAST_QUIET_S = 10.0


class Episode(NamedTuple):
    """One that is open. It is stored."""

    link: LinkKey
    # Of the rule that has its threshold.
    code: str
    text: str
    # The end that counted it, if only one does.
    port: SwitchPort = (0, 0)
    ends_after_sweeps: int = 0
    is_saturated: bool = False


class _Count(NamedTuple):
    sweep: int
    began_s: float
    ended_s: float
    amount: int


@dataclass
class _Tally:
    # When it last counted anything, and when it last reached the threshold.
    counted_s: float
    reached_s: float
    # The newest that reach the threshold together, or else all in the window.
    counts: deque[_Count] = field(default_factory=deque)
    quiet_sweeps: int = 0
    episodes: int = 0

    @property
    def total(self) -> int:
        return sum(count.amount for count in self.counts)


class Episodes:
    """Of errors and flaps, by link and the code of the agent's rule."""

    def __init__(self, overrides: RuleOverrides, stored: Iterable[Episode]) -> None:
        self._overrides = overrides
        self.open = {(each.link, each.code): each for each in stored if each.code in RATES}
        self._tallies: dict[tuple[LinkKey, str], _Tally] = {}
        self._sweep = 0

    def take(self, interval: Interval, flaps: Mapping[LinkKey, int], down: Set[LinkKey]) -> None:
        self._sweep += 1
        now_s = interval.end_s
        rises = interval.errors | {(key, ports.FLAPPING.code): Rise(n, (0, 0)) for key, n in flaps.items()}
        for at in {*rises, *self.open} - self._tallies.keys():
            self._tallies[at] = _Tally(now_s, now_s)
        for at, tally in list(self._tallies.items()):
            rule = RATES[at[1]].rule
            if at in rises and self._add(at, rises[at], interval):
                continue
            if at in self.open and at[0] in down:
                # It can show no repair, and its host may be gone for good.
                if now_s - tally.reached_s >= rule.quiet_s:
                    del self.open[at]
            elif at in self.open:
                self._wait(at, interval)
            elif now_s - tally.counted_s > max(self._overrides.threshold(rule)[1], rule.quiet_s):
                del self._tallies[at]

    def showing(self) -> set[LinkKey]:
        """The links that have an episode of errors, or are half way to one."""
        return {
            key
            for (key, code), tally in self._tallies.items()
            if code != ports.FLAPPING.code
            and (
                (key, code) in self.open or 2 * tally.total >= self._overrides.threshold(RATES[code].rule)[0]
            )
        }

    def has_just_risen(self, episode: Episode) -> bool:
        tally = self._tallies.get((episode.link, episode.code))
        return bool(tally and tally.counts and tally.counts[-1].sweep == self._sweep)

    def keep_only(self, links: Set[LinkKey]) -> None:
        self.open = {at: each for at, each in self.open.items() if at[0] in links}
        self._tallies = {at: each for at, each in self._tallies.items() if at[0] in links}

    def _add(self, at: tuple[LinkKey, str], rise: Rise, interval: Interval) -> bool:
        """Returns whether the threshold is reached."""
        rate = RATES[at[1]]
        limit, window_s = self._overrides.threshold(rate.rule)
        now_s = interval.end_s
        tally = self._tallies[at]
        counts = tally.counts
        # Sweeps may be further apart than the window is long.
        took_s = min(interval.elapsed_s, window_s)
        counts.append(
            _Count(self._sweep, now_s - took_s, now_s, math.ceil(rise.amount * took_s / interval.elapsed_s))
        )
        tally.counted_s = now_s
        total = tally.total
        while len(counts) > 1 and (now_s - counts[0].began_s > window_s or total - counts[0].amount >= limit):
            total -= counts.popleft().amount
        if rise.beyond is not None:
            sweeps = 1
            took = _span(interval.elapsed_s)
            text = f"{counted(rise.amount, rate.noun)} in {took} (threshold {rise.beyond + 1:,})"
        elif total >= limit:
            sweeps = self._sweep - counts[0].sweep + 1
            threshold = f"{math.ceil(limit):,} in {span(window_s)}"
            text = (
                f"{counted(total, rate.noun)} in {_span(now_s - counts[0].began_s)} (threshold {threshold})"
            )
        else:
            return False
        if at not in self.open:
            tally.episodes += 1
        tally.reached_s = now_s
        tally.quiet_sweeps = 0
        self.open[at] = Episode(
            *at, text, rise.port, sweeps * 2 ** min(max(tally.episodes, 1), _MAX_DOUBLINGS)
        )
        return True

    def _wait(self, at: tuple[LinkKey, str], interval: Interval) -> None:
        if not interval.covers(at[0]):
            return
        rate = RATES[at[1]]
        is_saturated = interval.is_saturated(self.open[at].port, rate.counters)
        self.open[at] = self.open[at]._replace(is_saturated=is_saturated)
        if is_saturated:
            return
        tally = self._tallies[at]
        tally.quiet_sweeps += 1
        rule = self._overrides.graded(rate.rule)
        # Where errors drain a node, the drain stops its traffic, and so perhaps the errors.
        waits_in_full = rate.rule is not ports.FLAPPING and rule.severity is Severity.CRITICAL
        is_quiet = tally.quiet_sweeps >= self.open[at].ends_after_sweeps and not waits_in_full
        quiet_s = interval.end_s - tally.reached_s
        if (is_quiet and quiet_s >= _LEAST_QUIET_S) or quiet_s >= rule.quiet_s:
            del self.open[at]
            tally.counts.clear()
            tally.counted_s = interval.end_s


class Congestion:
    """A counter that is saturated no longer rises, so it ends an episode: congestion is not damage."""

    def __init__(self, overrides: RuleOverrides, stored: Iterable[Episode]) -> None:
        limit, self._window_s = overrides.threshold(link_rules.CONGESTED)
        self._limit_per_s = limit / self._window_s
        self.open = {each.link: each for each in stored if each.code == link_rules.CONGESTED.code}
        self._lasted_s: dict[LinkKey, float] = {}

    def take(self, interval: Interval) -> None:
        limit = self._limit_per_s * interval.elapsed_s
        self._lasted_s = {
            key: self._lasted_s.get(key, 0.0) + interval.elapsed_s
            for key, rise in interval.waits.items()
            if rise.amount >= limit
        }
        for key in list(self.open):
            rise = interval.waits.get(key)
            if interval.covers(key) and (not rise or 2 * rise.amount < limit):
                del self.open[key]
        for key, lasted_s in self._lasted_s.items():
            if lasted_s >= self._window_s and key not in self.open:
                amount, port, _ = interval.waits[key]
                text = (
                    f"PortXmitWait rose by {amount / interval.elapsed_s:,.0f} a second "
                    f"(threshold {self._limit_per_s:,.0f} for {span(self._window_s)})"
                )
                self.open[key] = Episode(key, link_rules.CONGESTED.code, text, port)

    def keep_only(self, links: Set[LinkKey]) -> None:
        self.open = {key: each for key, each in self.open.items() if key in links}
        self._lasted_s = {key: each for key, each in self._lasted_s.items() if key in links}


def _span(seconds: float) -> str:
    return span(max(1, round(seconds)))
