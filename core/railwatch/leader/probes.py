"""The probes that a user can ask for, from a look at the fleet to saved results."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from railwatch.bus.connection import Broker
from railwatch.bus.viewer import Viewer
from railwatch.checks import collective
from railwatch.checks.results import PROBE_NAMES
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.files import user_state_dir
from railwatch.leader.agents import inventory_of
from railwatch.leader.run import Run
from railwatch.tasks import first_of
from railwatch.tls import credentials
from railwatch.topology import hostlist
from railwatch.traffic import limits
from railwatch.traffic.plan import Flow, pair_probe
from railwatch.v1 import node_pb2, probe_pb2
from railwatch.wire.faults import timestamp
from railwatch.wire.topics import Topics


async def fetch_inventories(config: Config, names: list[str]) -> dict[str, node_pb2.Inventory]:
    snapshot = await Viewer(config).locate(names)
    return {name: inventory_of(snapshot, name) for name in names}


async def plan_rdma(
    config: Config, flow: Flow, rail: int | None, message_bytes: int, duration_s: float
) -> Run:
    """Without a rail, every rail that the two nodes have in common."""
    if flow.initiator == flow.target:
        raise RailwatchError("an RDMA probe needs two different nodes")
    limits.check_rdma_options(rail or 0, message_bytes, duration_s)
    inventories = await fetch_inventories(config, list(flow))
    rails = {
        name: {device.rail for device in inventory.devices if device.HasField("rail")}
        for name, inventory in inventories.items()
    }
    for name, own in rails.items():
        if not own:
            raise RailwatchError(f"{name} has no RDMA port in use")
        if rail is not None and rail not in own:
            raise RailwatchError(f"{name} has no rail {rail}: it has {', '.join(map(str, sorted(own)))}")
    chosen = sorted(rails[flow.initiator] & rails[flow.target]) if rail is None else [rail]
    if not chosen:
        raise RailwatchError(f"{flow.initiator} and {flow.target} have no rail in common")
    rounds = pair_probe(flow, chosen, message_bytes, duration_s)
    return Run(f"rdma {flow.initiator} → {flow.target}", rounds, inventories)


async def plan_all_reduce(
    config: Config,
    names: list[str],
    backend: probe_pb2.Backend.ValueType | None,
    message_bytes: int,
    iterations: int,
) -> Run:
    if not names:
        raise RailwatchError("the hostlist is empty")
    limits.check_collective_options(message_bytes, iterations)
    inventories = await fetch_inventories(config, names)
    backend = backend or collective.choose_backend(inventories)
    round_ = collective.all_reduce(inventories, backend, message_bytes, iterations)
    return Run(f"all-reduce {hostlist.compress(names)}"[:200], [round_], inventories)


async def lead(config: Config, run: Run, on_round: Callable[[list[probe_pb2.Measurement]], None]) -> None:
    await first_of(
        run.lead(credentials(config.tls), on_round), run.announce(Broker(config), Topics(config.cluster))
    )


def report(run: Run, error: str | None) -> dict[str, Any]:
    """The run as `--json` prints it and as it is saved. `error` says why it broke off."""
    return {
        "format": 1,
        "id": run.id,
        "title": run.title,
        "simulated": run.simulated,
        "passed": error is None and not any(measurement.error for measurement in run.measurements),
        "error": error,
        "measurements": [_measurement_json(measurement) for measurement in run.measurements],
    }


def save(document: dict[str, Any]) -> Path:
    path = user_state_dir() / "runs" / f"{document['id']}.json"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(document, indent=2) + "\n")
    except OSError as error:
        raise RailwatchError(f"{path}: cannot save the run: {error.strerror}") from None
    return path


def _measurement_json(measurement: probe_pb2.Measurement) -> dict[str, Any]:
    document: dict[str, Any] = {
        "probe": PROBE_NAMES.get(measurement.probe),
        "node": measurement.node,
        "peer": measurement.peer or None,
        "device": measurement.device or None,
        "finished": timestamp(measurement.finished_unix_s),
        "message_bytes": measurement.message_bytes,
        "iterations": measurement.iterations,
        "memory": measurement.memory,
        "error": measurement.error or None,
        "simulated": measurement.simulated,
    }
    if kind := measurement.WhichOneof("result"):
        figures = getattr(measurement, kind)
        document |= {field.name: getattr(figures, field.name) for field in figures.DESCRIPTOR.fields}
    if "backend" in document:
        document["backend"] = collective.backend_name(document["backend"])
    return document
