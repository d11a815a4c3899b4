"""The only process that loads a vendor's library, so that a hang or a crash there spares the agent."""

import importlib
import signal
import sys

import msgspec

from railwatch.readings import Sample, SourceState
from railwatch_agent.collectors.vendor_protocol import Trail, Unavailable
from railwatch_agent.workers.channel import detach


def main(vendor: str, trail_descriptor: int) -> None:
    # If the agent dies in the middle of a sample, there is nobody left to tell.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    replies = detach()
    collector = importlib.import_module(f"railwatch_agent.collectors.{vendor}").Collector(
        Trail(trail_descriptor)
    )
    for request in sys.stdin.buffer:
        try:
            sample = collector.sample(msgspec.json.decode(request, type=set[str]))
        except Unavailable as error:
            sample = Sample(SourceState.ABSENT, str(error))
        replies.write(msgspec.json.encode(sample) + b"\n")
        replies.flush()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
