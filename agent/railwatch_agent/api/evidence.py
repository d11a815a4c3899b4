"""What an agent gives `railwatch evidence`: its readings, its past faults and the kernel log."""

import time
from collections import deque

from railwatch.devices.log_lines import LogReader
from railwatch.node import messages
from railwatch.util.text import clean
from railwatch.v1 import control_pb2 as pb
from railwatch.wire.faults import fault_message, timestamp
from railwatch_agent.hardware import KernelLog, LogGap, LogState
from railwatch_agent.sampler import Sampler

# Together they stay within gRPC's limit of 4 MiB for a message.
_LAST_LINES = 3000
_EARLIER_LINES = 1000


async def collect(sampler: Sampler) -> pb.GetEvidenceResponse:
    history = sampler.watch.ledger.history
    return pb.GetEvidenceResponse(
        scan=messages.scan(sampler.node, sampler.view(), sampler.hardware.simulated, time.time()),
        history=[
            pb.PastFault(fault=fault_message(past.fault), cleared_unix_s=past.cleared_unix_s)
            for past in history.past
        ],
        dropped_history=history.dropped,
        kernel_log=await _log_lines(sampler.hardware.kernel_log),
    )


async def _log_lines(kernel_log: KernelLog) -> list[str]:
    """The last lines of the log, and before them the first of the earlier lines that match a rule."""
    reader = LogReader()
    earlier: list[str] = []
    last: deque[tuple[str, bool]] = deque()
    async for item in kernel_log.backlog():
        if isinstance(item, LogState):
            if item.detail:
                last.append((clean(item.detail), False))
        elif isinstance(item, LogGap):
            last.append((f"({item.records:,} records were overwritten while the log was read)", True))
        elif item.message:
            line = f"{timestamp(time.time() - item.age_s)} {clean(item.message, 600)}"
            last.append((line, reader.read(item.message) is not None))
        if len(last) > _LAST_LINES:
            line, has_rule = last.popleft()
            # The first lines of a flood are the ones that explain it.
            if has_rule and len(earlier) < _EARLIER_LINES:
                earlier.append(line)
    return [*earlier, *(line for line, _ in last)]
