"""What a device has been through in the last hour, which is what a job would have felt."""

from collections import deque

from railwatch.devices.nvidia.rules import THROTTLED
from railwatch.devices.rates import ACCELERATOR_ERRORS, CONGESTION_COUNTERS, ERROR_COUNTERS
from railwatch.readings import Device

_LOOK_S, _MINUTES = 4.0, 60
# A longer gap was not watched.
_LONGEST_LOOK_S = 120.0
# An idle device is slow for a good reason.
_BUSY_PERCENT = 50
_COUNTED = {
    "hour_errors": (*ERROR_COUNTERS, *ACCELERATOR_ERRORS, "ecc_corrected_total", "pcie_replays_total"),
    "hour_congestion": (*CONGESTION_COUNTERS, "rx_pauses_total"),
}


class HourlyStats:
    def __init__(self) -> None:
        self._last: dict[str, float] = {}
        self._last_s: float | None = None
        # Each minute's number, and its sums.
        self._minutes: deque[tuple[int, dict[str, float]]] = deque()
        self._sums: dict[str, float] = {}
        self._readings: dict[str, float] = {}

    def add_to(self, device: Device, now_s: float) -> None:
        """Adds the hour's figures to its readings. `now_s` is monotonic."""
        if self._last_s is None or now_s - self._last_s >= _LOOK_S:
            if self._last_s is not None:
                self._count(self._since_last(device.values, now_s - self._last_s), int(now_s // 60))
            self._last, self._last_s = device.values, now_s
        device.values.update(self._readings)

    def _since_last(self, values: dict[str, float], elapsed_s: float) -> dict[str, float]:
        if elapsed_s > _LONGEST_LOOK_S:
            return {}
        sums, last = {"hour_watched_s": elapsed_s}, self._last
        for reading, counters in _COUNTED.items():
            if rises := [
                max(0, values[name] - last[name]) for name in counters if name in values and name in last
            ]:
                sums[reading] = sum(rises)
        if values.get("utilisation_percent", 0) >= _BUSY_PERCENT:
            if "clock_mhz" in values:
                sums |= {"clocked_s": elapsed_s, "cycles": values["clock_mhz"] * elapsed_s}
            if "clock_reasons" in values:
                sums |= {
                    "busy_s": elapsed_s,
                    "throttled_s": elapsed_s * bool(int(values["clock_reasons"]) & THROTTLED),
                }
        return sums

    def _count(self, more: dict[str, float], minute: int) -> None:
        if not self._minutes or self._minutes[-1][0] != minute:
            self._minutes.append((minute, {}))
            while self._minutes[0][0] <= minute - _MINUTES:
                self._minutes.popleft()
            self._sums = {}
            for _, own in self._minutes:
                _add(self._sums, own)
        _add(self._minutes[-1][1], more)
        _add(sums := self._sums, more)
        self._readings = {name: sums[name] for name in ("hour_watched_s", *_COUNTED) if name in sums}
        if "busy_s" in sums:
            self._readings["hour_throttled_percent"] = 100 * sums["throttled_s"] / sums["busy_s"]
        if "clocked_s" in sums:
            self._readings["hour_clock_mhz"] = sums["cycles"] / sums["clocked_s"]


def _add(sums: dict[str, float], more: dict[str, float]) -> None:
    for name, value in more.items():
        sums[name] = sums.get(name, 0) + value
