"""/metrics, for Prometheus. What is not known has no sample, so that it is never read as zero."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from railwatch.config import METRICS_PORT, Config, TlsConfig
from railwatch.errors import RailwatchError
from railwatch.faults.model import Health, Severity
from railwatch.fleet.snapshot import Snapshot
from railwatch.incidents.tracker import Incident
from railwatch.runtime.revoked import require_unrevoked
from railwatch.util.addresses import is_local_host, parse_host_port

_Rows = Iterable[tuple[Iterable[str], float]]
# By a device's reading: the metric, and what turns it into base units.
_DEVICE_METRICS = {
    "temperature_c": ("device_temperature_celsius", 1, "An accelerator's temperature."),
    "utilisation_percent": ("device_utilisation_ratio", 0.01, "An accelerator's utilization, from 0 to 1."),
    "tx_bytes_per_s": ("port_transmit_bytes_per_second", 1, "A port's transmit rate."),
    "rx_bytes_per_s": ("port_receive_bytes_per_second", 1, "A port's receive rate."),
    "recent_errors": ("port_recent_errors", 1, "A port's errors in the last five minutes."),
}


class Scrape(NamedTuple):
    """What the monitor gives for one request, so that the server's thread shares nothing with the loop."""

    snapshot: Snapshot
    incidents: list[Incident]
    # By webhook, the events that wait for it.
    backlogs: dict[str, int]
    # By webhook, once it has been tried.
    failing: dict[str, bool]
    dropped: dict[str, int]
    # The nodes that Slurm has drained under Railwatch's tag. None without Slurm, or its answer.
    drained: int | None
    notices: int


def families(state: Scrape) -> Iterator[Metric]:
    def gauge(name: str, meaning: str, labels: str, rows: _Rows) -> Metric:
        family = GaugeMetricFamily(f"railwatch_{name}", meaning, labels=labels.split())
        for values, value in rows:
            family.add_metric(list(values), value)
        return family

    snapshot = state.snapshot
    nodes = state.snapshot.nodes
    yield gauge("broker_up", "1 if the monitor is connected to the broker.", "", [((), snapshot.connected)])
    yield gauge("simulated", "1 if any of the data is simulated.", "", [((), snapshot.simulated)])
    yield gauge("monitor_notices", "Problems of the monitor itself.", "", [((), state.notices)])
    yield gauge("nodes", "Nodes, by health.", "health", (([each], snapshot.counts[each]) for each in Health))
    yield gauge(
        "node_health",
        "1 for the node's current health.",
        "node health",
        (([n, x.health], 1) for n, x in nodes.items()),
    )
    known = (([n], x.drain) for n, x in nodes.items() if x.drain or x.health is not Health.UNKNOWN)
    yield gauge("node_drain", "1 if the node should be drained.", "node", known)
    notices = (([name], len(node.notices)) for name, node in nodes.items() if node.live)
    yield gauge("node_notices", "Problems of the node's agent, such as a full disk.", "node", notices)
    faults = Counter((f.node, f.device, f.code, f.severity, f.state) for f in snapshot.faults)
    yield gauge("fault", "Open faults.", "node device code severity state", faults.items())
    incidents = Counter((each.lead.severity, str(bool(each.ack)).lower()) for each in state.incidents)
    kinds = (
        (severity, acked) for severity in (Severity.WARNING, Severity.CRITICAL) for acked in ("false", "true")
    )
    yield gauge("incidents", "Open incidents.", "severity acked", ((kind, incidents[kind]) for kind in kinds))
    devices = {(name, device.id): device for name, node in nodes.items() for device in node.devices}
    for reading, (name, factor, meaning) in _DEVICE_METRICS.items():
        values = ((place, getattr(device, reading)) for place, device in devices.items())
        yield gauge(
            name, meaning, "node device", ((place, factor * v) for place, v in values if v is not None)
        )
    backlogs = (([name], count) for name, count in state.backlogs.items())
    yield gauge("webhook_backlog", "Incident events waiting for the webhook.", "webhook", backlogs)
    failing = (([name], fails) for name, fails in state.failing.items())
    yield gauge("webhook_failing", "1 if the webhook is failing.", "webhook", failing)
    drained = [] if state.drained is None else [((), state.drained)]
    yield gauge("slurm_drained_nodes", "Nodes that Railwatch has drained.", "", drained)
    dropped = CounterMetricFamily(
        "railwatch_dropped",
        "Items dropped because a queue was full or a message was malformed.",
        labels=["what"],
    )
    for what, count in state.dropped.items():
        dropped.add_metric([what], count)
    yield dropped


def _is_unrevoked(request: Any, tls: TlsConfig) -> bool:
    subjects = {
        value for part in request.getpeercert()["subject"] for key, value in part if key == "commonName"
    }
    try:
        require_unrevoked(tls, subjects)
    except RailwatchError:
        return False
    return True


@contextlib.contextmanager
def serving(config: Config, state: Callable[[], Scrape]) -> Iterator[None]:
    """Beyond loopback, a client needs one of the cluster's certificates."""
    if config.monitor.metrics is None:
        yield
        return
    at = parse_host_port(config.monitor.metrics, METRICS_PORT)
    tls = config.tls
    loop = asyncio.get_running_loop()
    if not is_local_host(at.host) and not tls.cert:
        raise RailwatchError("monitor.metrics: set tls.cert, or use a loopback address such as 127.0.0.1")

    async def collect_state() -> Scrape:
        return state()

    class Scraped(Collector):
        def collect(self) -> Iterator[Metric]:
            """Runs in the server's thread, so that only `state` takes the event loop's time."""
            return families(asyncio.run_coroutine_threadsafe(collect_state(), loop).result(30))

    registry = CollectorRegistry()
    registry.register(Scraped())
    try:
        if is_local_host(at.host):
            server, _ = start_http_server(at.port, at.host, registry)
        else:
            server, _ = start_http_server(
                at.port,
                at.host,
                registry,
                str(tls.cert),
                str(tls.key),
                str(tls.ca),
                client_auth_required=True,
            )
            server.verify_request = lambda request, _: _is_unrevoked(request, tls)  # type: ignore[method-assign, assignment]
    except OSError as error:
        raise RailwatchError(f"monitor.metrics: cannot listen on {at}: {error.strerror}") from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
