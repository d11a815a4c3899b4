"""One follower's part in one traffic pattern, on pyverbs."""

from __future__ import annotations

import errno
import gc
from typing import TYPE_CHECKING, Any

from pyverbs.pyverbs_error import PyverbsError

if TYPE_CHECKING:
    from railwatch_agent.workers import channel, cpus, lanes, load, meter, pingpong, port, schedule
else:
    import channel
    import cpus
    import lanes
    import load
    import meter
    import pingpong
    import port
    import schedule


class Task:
    """Creates the queue pairs, connects them to the peers', and runs the pattern's loop."""

    def __init__(self, to_agent: channel.Channel) -> None:
        self._channel = to_agent

    def prepare(self, arguments: dict[str, Any]) -> dict[str, Any]:
        self._spec = spec = arguments["task"]["rdma"]
        # Pin first, so that the buffers are allocated near the CPU.
        self._note = cpus.pin(spec, arguments["device"])
        try:
            opened = port.OpenPort(arguments["device"], arguments, spec["pkey"])
            self._events = (
                port.CompletionEvents(opened) if spec.get("ping_pong", {}).get("by_event") else None
            )
            self._lanes = lanes.build(lanes.TaskShape(spec, arguments["task"]["id"], opened), self._events)
        except PyverbsError as error:
            code = getattr(error, "error_code", 0)
            hint = ""
            if code == errno.ENOMEM:
                hint = " (is `ulimit -l` too low?)"
            elif code == errno.EINVAL and spec["inline_bytes"]:
                hint = f" (can this device take an inline_threshold of {spec['inline_bytes']}?)"
            raise channel.Unavailable(f"cannot set up verbs: {error}{hint}") from None
        return {"queue_pairs": [lane.address() for lane in self._lanes]}

    def connect(self, arguments: dict[str, Any]) -> dict[str, Any]:
        peers = {peer["id"]: peer for peer in arguments["queue_pairs"]}
        self._table: list[Any] = []
        for lane in self._lanes:
            lane.connect(peers[lane.id], self._table)
        work = range(len(self._spec["work"]))
        self._moves = [
            [lanes.Move(lane, n, self._table) for n in work] for lane in self._lanes if lane.initiator
        ]
        # A garbage collection would look like a stall of the link.
        gc.disable()
        return {}

    def start(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Whatever goes wrong, what was measured is returned."""
        measured = meter.Meter(
            self._spec, self._channel, self._lanes, [move for own in self._moves for move in own]
        )
        more: dict[str, Any] = {"note": self._note}
        written = {}
        try:
            if "ping_pong" in self._spec:
                self._ping_pong(measured)
            else:
                more["unsent"] = self._load(measured)
                if self._channel.complete:
                    written = {lane.id: lane.written_bytes() for lane in self._lanes if lane.landing}
        except Exception as error:
            more["error"] = channel.cause(error)
            more["error_source"] = channel.source_of(error)
            more["wrong_data"] = isinstance(error, lanes.WrongData)
        report = measured.last_report()
        for totals in report["totals"]:
            totals["written_bytes"] = written.get(totals["queue_pair"])
            if "ping_pong" in self._spec and "error" not in more:
                totals["sent"] += self._lost
        return {**report, **more}

    def _ping_pong(self, measured: meter.Meter) -> None:
        ping_pong = pingpong.PingPong(self._moves[0][0], self._table, measured, self._events)
        if self._spec["ping_pong"]["serves"]:
            ping_pong.serve()
        else:
            ping_pong.answer()
        self._lost = ping_pong.lost

    def _load(self, measured: meter.Meter) -> int:
        """Returns about how many messages were due, and never posted."""
        batches = schedule.batches(self._spec, self._moves, measured.start_ns) if self._moves else iter(())
        due_ns = load.run(self._lanes, self._table, batches, measured)
        pace = self._spec.get("pace")
        if not pace or not due_ns or not self._channel.complete or int(self._spec["iterations"]):
            return 0
        turns = pace.get("turns")
        per_burst = turns["degree"] / turns["sources"] if turns else pace["burst"]
        return int(max(0, measured.end_ns - due_ns) / 1e9 / pace["gap_s"] * per_burst * self._spec["batch"])
