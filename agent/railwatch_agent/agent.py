"""Puts one agent together and runs it. The service and the demo both use this."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import AsyncIterator
from pathlib import Path

from railwatch.bus.connection import Broker
from railwatch.bus.outbox import Outbox
from railwatch.config import Config
from railwatch.node.view import NodeView
from railwatch.rpc.server import Listener, serving
from railwatch.rpc.sockets import job_socket_path, socket_path
from railwatch.runtime import daemon
from railwatch.runtime.store import Store
from railwatch.runtime.tasks import first_of
from railwatch.runtime.tls import require_subject
from railwatch.v1.control_pb2_grpc import add_AgentServiceServicer_to_server
from railwatch.wire.topics import Topics
from railwatch_agent.api.job_socket import serving_jobs
from railwatch_agent.api.service import AgentService
from railwatch_agent.hardware import Hardware
from railwatch_agent.job_follower import JobFollower
from railwatch_agent.probes.lease import Lease
from railwatch_agent.probes.pinger import Pinger
from railwatch_agent.probes.round import RoundContext
from railwatch_agent.publisher import Publisher
from railwatch_agent.sampler import Sampler

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def _serving_metrics(sampler: Sampler) -> AsyncIterator[None]:
    address = sampler.config.agent.metrics
    if address is None:
        yield
        return
    # Imported here, so that an agent without metrics does not carry an HTTP server.
    from railwatch_agent.metrics import endpoint

    with endpoint.serving(address, sampler):
        yield


async def run_agent(
    config: Config,
    node: str,
    hardware: Hardware,
    state_dir: Path,
    stop: asyncio.Event,
    config_path: Path | None = None,
) -> None:
    require_subject(config.tls, node)
    broker = Broker(config)
    topics = Topics(config.cluster)
    with daemon.own_state_dir(state_dir, "agent") as state_dir:
        store = Store(state_dir / "agent.db")
        outbox = Outbox(store, topics)
        sampler = Sampler(node, hardware, config, store, outbox)
        listener = Listener(config, "agent", socket_path(state_dir))
        pinger = Pinger(hardware.launcher, sampler.view)
        jobs = JobFollower(sampler)
        publisher = Publisher(broker, topics, sampler, outbox, hardware, listener, pinger, jobs)
        lease = Lease(sampler.view)

        def on_round(view: NodeView) -> None:
            lease.sampled()
            pinger.sampled()
            jobs.sampled(view)
            publisher.round_done(view)

        def context_for(run_id: str) -> RoundContext:
            return RoundContext(
                run_id=run_id,
                node=node,
                ip=listener.ip,
                loopback_only=listener.port is None,
                simulated=hardware.simulated,
                launcher=hardware.launcher,
                config=config.agent,
                on_worker=lease.own,
                on_measured=publisher.measured,
            )

        sampler.on_round = on_round
        sampler.on_faults = publisher.faults_changed
        servicer = AgentService(sampler, lease, pinger, publisher, jobs, context_for)
        job_socket = config.agent.job_socket or job_socket_path(state_dir)
        try:
            async with (
                serving(functools.partial(add_AgentServiceServicer_to_server, servicer), listener),
                serving_jobs(sampler, job_socket) as jobs_can_register,
                _serving_metrics(sampler),
            ):
                daemon.log_start("railwatch-agent", config, config_path, state_dir)
                log.info("this node is %s", node)
                log.info("%s", listener.describe())
                if jobs_can_register:
                    log.info("jobs can register on %s", job_socket)
                await first_of(
                    publisher.run(stop),
                    sampler.run(),
                    jobs.run(),
                    outbox.persist(),
                    daemon.keep_watchdog_fed(),
                )
                log.info("stopping")
        finally:
            await lease.release()
            await pinger.turn_off()
            await outbox.close()
