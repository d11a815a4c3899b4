"""Leads one check for the monitor: its order in, and its report out."""

import asyncio
import json
import signal
import sys
from pathlib import Path
from typing import Any

import msgspec

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.leader import checks
from railwatch.leader.orders import Order


async def _lead(config: Config, order: Order, run_id: str) -> dict[str, Any]:
    try:
        run = await checks.plan(config, order.plan, order.options(run_id))
    except RailwatchError as error:
        return {"id": run_id, "error": str(error)}
    loop = asyncio.get_running_loop()

    def stop() -> None:
        loop.remove_reader(sys.stdin)
        run.break_off(RailwatchError("interrupted"))

    loop.add_reader(sys.stdin, stop)
    try:
        await run.lead(config)
    except RailwatchError as error:
        return run.report(str(error))
    return run.report(None)


def main() -> None:
    # The monitor gets these too, and then ends the run in good order.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    given = msgspec.json.decode(
        sys.stdin.buffer.readline(), type=tuple[Config, Order, str], dec_hook=lambda _, text: Path(text)
    )
    json.dump(asyncio.run(_lead(*given)), sys.stdout)


if __name__ == "__main__":
    main()
