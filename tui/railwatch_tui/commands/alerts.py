"""railwatch alerts"""

import asyncio
import contextlib
import json
import sys
import uuid
from typing import Any

from railwatch.bus.connection import Broker, SubscriptionRefused
from railwatch.bus.reconnect import keep_connected
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.incidents.text import line
from railwatch.runtime.tasks import first_of
from railwatch.util.text import clean
from railwatch.wire.topics import Topics
from railwatch_tui.commands import streams

_REMEMBERED = 100_000


def run(config: Config, incidents: bool, as_json: bool) -> int:
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(_follow(config, incidents, as_json))
    return 0


async def _follow(config: Config, incidents: bool, as_json: bool) -> None:
    topics, broker, seen, closed = (
        Topics(config.cluster),
        Broker(config),
        dict[object, None](),
        asyncio.Event(),
    )

    def receive(topic: str, payload: bytes, retained: bool) -> None:
        try:
            event = json.loads(payload) | ({} if incidents else {"node": topic.rpartition("/")[2]})
            key, text = (event.get("node"), event["event_id"]), _line(event, incidents)
            if key in seen:
                return
        except (ValueError, TypeError, LookupError, RecursionError):
            _note(f"dropped a message on {topic} that could not be read")
            return
        seen[key] = None
        if len(seen) > _REMEMBERED:
            del seen[next(iter(seen))]
        print(json.dumps(event) if as_json else clean(text, 1000), flush=True)
        if streams.output_has_failed():
            closed.set()

    has_followed = False

    async def session() -> None:
        nonlocal has_followed
        async with broker.connect(f"railwatch-alerts-{uuid.uuid4().hex[:16]}", receive) as connection:
            wanted = topics.incidents if incidents else f"{topics.root}alerts/+/+"
            try:
                await connection.subscribe([wanted], qos=1)
            except SubscriptionRefused as error:
                # A clustered broker can refuse for a while after it loses a member, so that is tried again.
                if has_followed:
                    raise
                raise RailwatchError(str(error)) from None
            has_followed = True
            _note(f"following {broker.address}; `railwatch faults list` has what is open already")
            await connection.run()

    await first_of(keep_connected(session, _note), closed.wait())


def _line(event: dict[str, Any], is_incident: bool) -> str:
    if is_incident:
        return f"{event['time']}  {line(event)}"
    place = "/".join(filter(None, (event["node"], event["device"])))
    marks = {"SIMULATED": event["simulated"], "DRAIN": event["drain"], "held": event["hold"]}
    marks |= {f"acked by {event['ack']['by']}": True} if event["ack"] else {}
    head = f"{event['time']}  {event['event']:<7}  {event['severity']:<8}  {place}  {event['summary']}"
    return "  ".join((head, *(word for word, applies in marks.items() if applies)))


def _note(text: str) -> None:
    print(f"railwatch: {clean(text)}", file=sys.stderr, flush=True)
