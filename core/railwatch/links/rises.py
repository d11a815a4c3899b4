"""What the switches counted between two sweeps, by link."""

from collections import defaultdict
from collections.abc import Mapping, Set
from typing import NamedTuple

from railwatch.devices import ports
from railwatch.devices.error_limits import CABLE_LIMITS, LINK_DOWNED
from railwatch.links.expected import ExpectedFabric, LinkKey
from railwatch.links.sweep import Sweep, SwitchPort
from railwatch.topology.fabric import Cable, gbit_per_s

_WAITS = "port_xmit_wait"
_RATE_OF = {name: rate for rate in ports.CABLE_RATES for name in rate.counters if name in CABLE_LIMITS}
_SYMBOLS = "symbol_error"
_MOST_SYMBOLS = ports.SATURATED_AT[_SYMBOLS]
_MOST_DROPS = ports.SATURATED_AT[LINK_DOWNED]


class Reading(NamedTuple):
    sweep: Sweep
    # The links that it shows.
    seen: Set[LinkKey]
    at_s: float


class Rise(NamedTuple):
    amount: int
    # The end that counted more.
    port: SwitchPort
    # The most that chance explains in this interval, if it rose by more.
    beyond: int | None = None


_NO_RISE = Rise(0, (0, 0))


class Interval:
    """A counter that fell was cleared or has wrapped, and one that was not read both times has not risen.

    A link that is going down or training makes errors that say nothing new. So errors do not count if the
    link dropped, or may have dropped unseen: its port's counters were reset, or its `link_downed` is full.
    """

    def __init__(
        self, expected: ExpectedFabric, before: Reading, now: Reading, earlier: "Interval | None" = None
    ) -> None:
        self._links = expected.links
        self._before = before
        self._now = now
        self._unread = before.sweep.unread | now.sweep.unread
        self.end_s = now.at_s
        self.elapsed_s = max(now.at_s - before.at_s, 1e-3)
        # By link, and the code of the agent's rule for that counter.
        self.errors: dict[tuple[LinkKey, str], Rise] = {}
        self.drops: dict[LinkKey, int] = {}
        self.waits: dict[LinkKey, Rise] = {}
        # Of both ends, and of every counter of damage.
        self.error_totals: dict[LinkKey, int] = defaultdict(int)
        self._reset: set[LinkKey] = set()
        self._uncounted_drops: set[LinkKey] = set()
        self._blind: set[LinkKey | None] = set()
        old_errors = before.sweep.errors
        for port, totals in now.sweep.errors.items():
            old = old_errors.get(port, {})
            key = expected.at.get(port)
            if totals.get(_SYMBOLS) == _MOST_SYMBOLS:
                self._blind.add(key)
            if totals != old and key and port[0] not in self._unread and self._was_up(key):
                self._add(key, port, old, totals)
        self._damaged = {key for key, _ in self.errors}
        training = self.drops.keys() | self._reset
        # Counters are read after the discovery, so a sweep can count a drop before the link has trained.
        training |= earlier.drops.keys() if earlier else set()
        # Training makes one burst, and a bad cable goes on.
        training |= self._uncounted_drops - (earlier._damaged if earlier else set())
        self.errors = {at: rise for at, rise in self.errors.items() if at[0] not in training}

    def covers(self, key: LinkKey) -> bool:
        """Whether no rise means that nothing was counted."""
        # Two items of a key are its ends' GUIDs.
        return self._was_up(key) and self._unread.isdisjoint(key[::2])

    def is_saturated(self, port: SwitchPort, counters: tuple[str, ...]) -> bool:
        totals = self._now.sweep.errors.get(port, {})
        return any(totals.get(name) == most for name, most in ports.SATURATED_AT.items() if name in counters)

    def is_blind(self, key: LinkKey) -> bool:
        """Whether an end's counter of symbol errors is full, and so can show no more."""
        return key in self._blind

    def sent_gbit_per_s(self, link: Cable) -> tuple[float, float] | None:
        """Downward and upward, as the upper end counted them."""
        port = link.far.guid, link.far.port
        old = self._before.sweep.data.get(port)
        new = self._now.sweep.data.get(port)
        if not old or not new or new[0] < old[0] or new[1] < old[1] or port[0] in self._unread:
            return None
        scale = 8e-9 / self.elapsed_s
        # The two sweeps reach a port at slightly different points of their runs.
        most = gbit_per_s(link.rate) or float("inf")
        return min((new[0] - old[0]) * scale, most), min((new[1] - old[1]) * scale, most)

    def _was_up(self, key: LinkKey) -> bool:
        return key in self._links and key in self._before.seen and key in self._now.seen

    def _add(self, key: LinkKey, port: SwitchPort, old: Mapping[str, int], new: Mapping[str, int]) -> None:
        if any(new.get(name, 0) < total for name, total in old.items()):
            self._reset.add(key)
        if old.get(LINK_DOWNED) == _MOST_DROPS == new.get(LINK_DOWNED):
            self._uncounted_drops.add(key)
        by_code: dict[str, Rise] = {}
        for name, total in new.items():
            amount = total - old.get(name, 0)
            if amount <= 0:
                continue
            if name == _WAITS:
                if amount > self.waits.get(key, _NO_RISE).amount:
                    self.waits[key] = Rise(amount, port)
            elif name == LINK_DOWNED:
                self.drops[key] = max(self.drops.get(key, 0), amount)
            elif rate := _RATE_OF.get(name):
                other = by_code.get(rate.rule.code, _NO_RISE)
                allowed = CABLE_LIMITS[name].allowed(self.elapsed_s)
                # A check loads a trunk for only seconds. A host's link is judged as its agent would.
                is_burst = amount > allowed and self._links[key].is_trunk
                by_code[rate.rule.code] = Rise(
                    other.amount + amount, port, allowed if is_burst else other.beyond
                )
                self.error_totals[key] += amount
        for code, rise in by_code.items():
            if rise.amount > self.errors.get((key, code), _NO_RISE).amount:
                self.errors[key, code] = rise
