"""Calls to the monitor, wherever the broker says that it is."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

import grpc
import msgspec

from railwatch.bus.connection import Broker
from railwatch.config import MONITOR_PORT, Config
from railwatch.errors import RailwatchError
from railwatch.links.report import FabricReport
from railwatch.reliability.model import Report
from railwatch.rpc.agent_client import channel_to, errors_of, who_am_i
from railwatch.runtime.tasks import wait_up_to
from railwatch.runtime.tls import credentials
from railwatch.util.addresses import HostPort, parse_host_port
from railwatch.util.names import MONITOR_HOST
from railwatch.util.window import NOW, Window
from railwatch.v1 import fleet_pb2, monitor_pb2_grpc, node_pb2
from railwatch.v1 import monitor_pb2 as pb
from railwatch.wire.decoding import Malformed, decode
from railwatch.wire.history import History
from railwatch.wire.history_query import Query, query_message
from railwatch.wire.job_records import FileVerdict, JobFacts
from railwatch.wire.links import LinkErrors, read_errors
from railwatch.wire.topics import Topics
from railwatch.wire.window import window_message

if TYPE_CHECKING:
    from railwatch.v1.monitor_pb2_grpc import MonitorServiceAsyncStub as Stub

_T = TypeVar("_T")
_NAME = "the monitor"
# Enough for a few of Slurm's commands.
TIMEOUT_S = 70.0
_HISTORY_TIMEOUT_S = 600.0
# An epilog waits for it, and keeps its node from the next job.
_JOB_TIMEOUT_S = 12.0
_RETAINED_WAIT_S = 0.2


async def find(config: Config) -> fleet_pb2.Standing | None:
    """The monitor's last status, which the broker retains even after the monitor has stopped."""
    topics = Topics(config.cluster)
    found: list[fleet_pb2.Standing] = []
    arrived = asyncio.Event()

    def receive(_: str, payload: bytes, retained: bool) -> None:
        with contextlib.suppress(Malformed):
            found.append(decode(fleet_pb2.Standing, payload))
            arrived.set()

    async with Broker(config).connect(f"railwatch-finder-{uuid.uuid4().hex[:16]}", receive) as connection:
        await connection.subscribe([topics.standing], qos=1)
        # However slow the link, what is retained is ahead of this answer, or just behind it.
        await connection.catch_up(topics)
        await wait_up_to(arrived, _RETAINED_WAIT_S)
    return found[-1] if found else None


async def call(
    config: Config, request: Callable[["Stub"], Awaitable[_T]], standing: fleet_pb2.Standing | None = None
) -> _T:
    standing = standing or await find(config)
    if not standing:
        raise RailwatchError(f"the cluster '{config.cluster}' has no monitor: start railwatch-monitor")
    if config.monitor.advertise and standing.grpc_address:
        # From outside a Kubernetes cluster, the monitor has another address than the one that it publishes.
        published = parse_host_port(standing.grpc_address, MONITOR_PORT)
        address = parse_host_port(config.monitor.advertise, published.port)
        standing = fleet_pb2.Standing(grpc_address=str(address), grpc_socket=standing.grpc_socket)
    async with channel_to(_NAME, MONITOR_HOST, standing, credentials(config.tls)) as channel:
        with errors_of(_NAME, "its gRPC service"):
            return await request(monitor_pb2_grpc.MonitorServiceStub(channel))


async def history(config: Config, nodes: Sequence[str], since_s: float, switch: str = "") -> History:
    request = pb.GetHistoryRequest(nodes=nodes, since_s=since_s, switch=switch)
    response = await call(config, lambda stub: stub.GetHistory(request, timeout=TIMEOUT_S))
    return _document(response.json, History, "history")


async def report(config: Config, window: Window, utc_offset_s: float) -> Report:
    request = pb.GetReliabilityRequest(window=window_message(window), utc_offset_s=utc_offset_s)
    response = await call(config, lambda stub: stub.GetReliability(request, timeout=TIMEOUT_S))
    return _document(response.json, Report, "report")


async def timeline(config: Config, query: Query, standing: fleet_pb2.Standing | None = None) -> History:
    """Every record. A monitor of version 0.1.0 gives the latest, and its answer has no `since`."""

    async def request(stub: "Stub") -> bytes:
        try:
            pieces = stub.StreamHistory(query_message(query), timeout=_HISTORY_TIMEOUT_S)
            return b"".join([piece.json async for piece in pieces])
        except grpc.aio.AioRpcError as error:
            if error.code() is not grpc.StatusCode.UNIMPLEMENTED:
                raise
        if not query.window or query.window.until != NOW or query.job or query.code:
            raise RailwatchError(
                "the monitor runs an older Railwatch, which cannot take --until, --job or --code: upgrade it"
            )
        start_unix_s, end_unix_s = query.window.bounds_unix_s(time.time())
        older = pb.GetHistoryRequest(
            nodes=query.nodes, since_s=end_unix_s - start_unix_s, switch=query.switch
        )
        return (await stub.GetHistory(older, timeout=TIMEOUT_S)).json

    return _document(await call(config, request, standing), History, "history")


def _from_a_node(config: Config) -> fleet_pb2.Standing | None:
    """A node's certificate may read nothing from the broker, so its config must say where the monitor is."""
    if not (config.agent.node and config.tls.cert):
        return None
    beside_the_broker = HostPort(config.broker.address.at.host, MONITOR_PORT)
    address = parse_host_port(config.monitor.advertise or str(beside_the_broker), MONITOR_PORT)
    return fleet_pb2.Standing(grpc_address=str(address))


async def job_facts(config: Config, job_id: str) -> JobFacts:
    request = pb.GetJobRequest(job=job_id)
    response = await call(
        config, lambda stub: stub.GetJob(request, timeout=_JOB_TIMEOUT_S), _from_a_node(config)
    )
    return _document(response.json, JobFacts, "record of the job")


async def record_verdict(config: Config, job_id: str, files: FileVerdict) -> None:
    """The lines of the job's output stay on this host."""
    sent = FileVerdict(msgspec.structs.replace(files.verdict, evidence=[]), files.error_unix_s)
    request = pb.RecordVerdictRequest(job=job_id, json=msgspec.json.encode(sent))
    await call(config, lambda stub: stub.RecordVerdict(request, timeout=_JOB_TIMEOUT_S), _from_a_node(config))


async def check_report(config: Config, run_id: str, standing: fleet_pb2.Standing | None = None) -> bytes:
    """Its JSON, which is empty while the check is running."""
    request = pb.GetReportRequest(run_id=run_id)
    return (await call(config, lambda stub: stub.GetReport(request, timeout=TIMEOUT_S), standing)).json


async def last_status(config: Config, node: str) -> node_pb2.Status:
    request = pb.GetLastStatusRequest(node=node)
    return (await call(config, lambda stub: stub.GetLastStatus(request, timeout=TIMEOUT_S))).status


async def fabric(config: Config, standing: fleet_pb2.Standing | None = None, part: str = "") -> FabricReport:
    """An older monitor ignores `part`, and gives the whole fabric."""
    request = pb.GetFabricRequest(part=part)
    response = await call(config, lambda stub: stub.GetFabric(request, timeout=TIMEOUT_S), standing)
    return _document(response.json, FabricReport, "fabric")


async def accept_fabric(config: Config, parts: Sequence[str]) -> list[str]:
    """With no parts, it accepts the whole fabric. Returns a line for each change."""
    request = pb.AcceptFabricRequest(parts=parts, by=who_am_i())
    return list((await call(config, lambda stub: stub.AcceptFabric(request, timeout=TIMEOUT_S))).changes)


async def link_errors(config: Config, standing: fleet_pb2.Standing | None = None) -> LinkErrors:
    """The switches' counters, which the monitor reads for this call."""
    request = pb.ReadLinkErrorsRequest()
    response = await call(config, lambda stub: stub.ReadLinkErrors(request, timeout=TIMEOUT_S), standing)
    return read_errors(response)


def _document(text: bytes, shape: type[_T], what: str) -> _T:
    try:
        return msgspec.json.decode(text, type=shape)
    except msgspec.DecodeError as error:
        raise RailwatchError(
            f"the monitor's {what} cannot be read ({error}): use the same Railwatch version as the monitor"
        ) from None


async def try_webhooks(config: Config) -> dict[str, str]:
    request = pb.TryWebhooksRequest(by=who_am_i())
    return dict((await call(config, lambda stub: stub.TryWebhooks(request, timeout=TIMEOUT_S))).refusals)
