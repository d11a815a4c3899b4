"""railwatch probe"""

import asyncio
import signal
import sys
from collections.abc import Awaitable

from railwatch.checks.results import results
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.leader import probes
from railwatch.leader.run import Run
from railwatch.names import require_name
from railwatch.topology import hostlist
from railwatch.traffic.plan import Flow
from railwatch.v1 import probe_pb2
from railwatch_tui import units
from railwatch_tui.commands import output


def rdma(config: Config, a: str, b: str, rail: int | None, size: str, seconds: float, as_json: bool) -> int:
    flow = Flow(require_name(a, "node"), require_name(b, "node"))
    return asyncio.run(
        _lead(config, probes.plan_rdma(config, flow, rail, units.parse_size(size), seconds), as_json)
    )


def collective(
    config: Config, nodes: str, backend: str | None, size: str, iterations: int, as_json: bool
) -> int:
    chosen = probe_pb2.Backend.Value(f"BACKEND_{backend.upper()}") if backend else None
    plan = probes.plan_all_reduce(config, hostlist.nodes(nodes), chosen, units.parse_size(size), iterations)
    return asyncio.run(_lead(config, plan, as_json))


async def _lead(config: Config, plan: Awaitable[Run], as_json: bool) -> int:
    run = await plan

    def show(measurements: list[probe_pb2.Measurement]) -> None:
        if not as_json:
            output.say(*(f"{each.probe:<14}  {each.where}  {each.figures}" for each in results(measurements)))

    if run.simulated and not as_json:
        output.say(output.SIMULATED)
    # As `timeout` and Slurm send it. It ends the run as Ctrl-C does, with its leases released.
    task = asyncio.current_task()
    assert task
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    error: str | None = "interrupted"
    try:
        await probes.lead(config, run, show)
        error = None
    except RailwatchError as cause:
        error = str(cause)
        raise
    except asyncio.CancelledError:
        raise RailwatchError("interrupted") from None
    finally:
        # What was measured is kept even if the run broke off.
        report = probes.report(run, error)
        if as_json:
            output.print_json(report)
        if run.measurements:
            try:
                print(f"Saved as {probes.save(report)}", file=sys.stderr)
            except RailwatchError as cause:
                print(f"railwatch: {cause}", file=sys.stderr)
    return 0 if report["passed"] else 1
