"""Railwatch's verbs worker and perftest, in turn, between the same two emulated guests."""

import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from tests.vm.guests import Guest
from tests.vm.lab import RAILWATCH, lab

TARGET_RATIO = 0.95
TURNS = 5
# By message size, the iterations that take some ten seconds.
ITERATIONS = {64 << 10: 3200, 1 << 20: 200}
PINGS = 2000


def ours(guest: Guest, pattern: str, size: int, iterations: int) -> Any:
    options = f"--pattern {pattern} --nodes g1,g2 --size {size} --iterations {iterations} --seconds 200"
    return json.loads(guest.run(f"{RAILWATCH} traffic run {options} --json"))["experiments"][0]


def theirs(guests: list[Guest], command: str) -> list[float]:
    """Its row of results, with its own defaults but for a timeout that emulation can meet."""
    command += " -F -d rxe0 -x 1 -u 18"
    guests[1].start(command)
    connect = f"for try in $(seq 50); do {command} 192.0.2.2 && break; sleep 0.5; done"
    lines = guests[0].run(connect).splitlines()
    guests[1].finish()
    return [
        float(word) for word in next(line for line in reversed(lines) if line.strip()[:1].isdigit()).split()
    ]


def compare(title: str, unit: str, turns: list[tuple[float, float]]) -> float:
    ratio = statistics.median(own / other for own, other in turns)
    spans = (
        f"{statistics.median(side):.0f} {unit} ({min(side):.0f} to {max(side):.0f})"
        for side in zip(*turns, strict=True)
    )
    print(f"{title}: Railwatch {next(spans)}, perftest {next(spans)}; median ratio {ratio:.2f}", flush=True)
    return ratio


def measure(guests: list[Guest]) -> int:
    print("Soft-RoCE in QEMU without KVM: every result is bound by the emulator.")
    ratios = []
    for size, iterations in ITERATIONS.items():
        turns = [
            (
                1e3 * ours(guests[0], "bandwidth", size, iterations)["gbit_per_s"],
                # Its bandwidth in MiB/s has the most digits.
                theirs(guests, f"ib_write_bw -s {size} -n {iterations}")[3] * 2**23 / 1e6,
            )
            for _ in range(TURNS)
        ]
        ratios.append(compare(f"Writes of {size >> 10} KiB", "Mb/s", turns))
    turns = [
        (
            ours(guests[0], "ping-pong", 2, PINGS)["latency"]["p50_us"],
            theirs(guests, f"ib_send_lat -n {PINGS}")[4],
        )
        for _ in range(TURNS)
    ]
    compare("Half a send's round trip, p50", "µs", turns)
    return int(min(ratios) < TARGET_RATIO)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, lab(Path(folder)) as guests:
        return measure(guests)


if __name__ == "__main__":
    sys.exit(main())
