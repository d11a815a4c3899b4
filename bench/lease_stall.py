"""Measures the longest that a check of 4,096 simulated nodes holds up its event loop.

The same loop renews the leases, so no step may take long. The steps of the simulator count too.
"""

import asyncio
import sys
import time
from typing import Any

from bench.simulator import runs
from railwatch.rpc.sockets import LEASE_S

_SCENARIOS = ("no-topology", "heavy-tails")
# A lease is renewed after a fifth of its time. This leaves most of the rest for the call.
_LIMIT_S = LEASE_S / 5


def main() -> int:
    longest_s = 0.0
    run_step = asyncio.Handle._run

    def timed(handle: Any) -> None:
        nonlocal longest_s
        began_s = time.process_time()
        run_step(handle)
        longest_s = max(longest_s, time.process_time() - began_s)

    asyncio.Handle._run = timed  # type: ignore[method-assign, assignment]
    missed = False
    for scenario in _SCENARIOS:
        longest_s = 0.0
        score = runs.run_scenario(scenario, runs.LARGEST, seed=1)
        print(f"{scenario}: {score.most_rounds} rounds, and the longest step took {longest_s:.2f} s of CPU")
        missed = missed or longest_s > _LIMIT_S
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
