"""Ten thousand connections come back to a restarted Mosquitto, with the agents' own backoff."""

import asyncio
import contextlib
import resource
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from railwatch.bus.reconnect import delay_s
from railwatch.incidents.lost_nodes import RECONNECT_GRACE_S
from tests.support.cluster import Cluster

CLIENTS = 10_000
DOWN_S = 2.0
# Each gives the wait after so many failures. The first is what `railwatch init` gives this many nodes.
BACKOFFS = {
    "Railwatch's backoff": lambda failures: delay_s(failures, first_s=10),
    "a fixed 5 s": lambda _: 5.0,
}


async def client(number, port, wait_s, attempts, connected):
    """Bare MQTT, since one process cannot be ten thousand whole agents."""
    hello = b"\x10\x12\x00\x04MQTT\x04\x02\x00\x00\x00\x06%06d" % number
    await asyncio.sleep(number / 2000)
    failures = 0
    while True:
        attempts.append(time.monotonic())
        with contextlib.suppress(OSError, EOFError):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            with contextlib.closing(writer):
                writer.write(hello)
                await reader.readexactly(4)
                connected.add(number)
                await reader.read()
        failures = 0 if number in connected else failures + 1
        connected.discard(number)
        await asyncio.sleep(wait_s(failures))


async def restart(cluster, wait_s):
    async def all_are_in():
        while len(connected) < CLIENTS:
            await asyncio.sleep(0.1)

    attempts = []
    connected = set()
    broker = cluster.broker()
    clients = [
        asyncio.create_task(client(n, cluster.port, wait_s, attempts, connected)) for n in range(CLIENTS)
    ]
    await all_are_in()
    attempts.clear()
    broker.kill()
    await asyncio.sleep(DOWN_S)
    broker = cluster.broker()
    up_s = time.monotonic()
    await all_are_in()
    back_s = time.monotonic() - up_s
    for each in clients:
        each.cancel()
    broker.kill()
    return back_s, max(Counter(int(at_s - up_s) for at_s in attempts if at_s >= up_s).values())


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    results = []
    for name, wait_s in BACKOFFS.items():
        with tempfile.TemporaryDirectory() as scratch, contextlib.closing(Cluster(Path(scratch))) as cluster:
            back_s, peak_per_s = asyncio.run(restart(cluster, wait_s))
        print(f"{name}: all are back in {back_s:.1f} s, with at most {peak_per_s:,} attempts in a second")
        results.append((back_s, peak_per_s))
    back_s, peak_per_s = results[0]
    if back_s >= RECONNECT_GRACE_S or peak_per_s >= CLIENTS / 5:
        sys.exit("missed a target")


if __name__ == "__main__":
    main()
