"""Answers a scrape from the latest samples. It asks no device anything."""

import contextlib
from collections.abc import Callable, Iterator
from wsgiref.types import StartResponse, WSGIEnvironment

from railwatch.config import AGENT_METRICS_PORT
from railwatch.node.device_jobs import jobs_on, memory_of
from railwatch.node.view import Pod
from railwatch.readings import Device
from railwatch.runtime import metrics_server
from railwatch_agent.metrics import dcgm_names, own_names
from railwatch_agent.metrics.own_names import NamedJob
from railwatch_agent.metrics.scrape import Scrape, SeriesTable, take
from railwatch_agent.sampler import Sampler, now
from railwatch_agent.users import UserNames

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def page(
    scrape: Scrape, slurm_job_of: Callable[[int], str], user_of: Callable[[int | None], str], with_dcgm: bool
) -> bytes:
    jobs = {}
    for device in (each.device for each in scrape.view.devices):
        if pods := [pod for pod in scrape.view.kubelet.pods if device.label in pod.devices]:
            jobs[device.key] = [_as_job(pod, device) for pod in pods]
            continue
        found = jobs_on(device.processes, scrape.registered.get(device.key, ()), slurm_job_of)
        jobs[device.key] = [NamedJob(job.id, user_of(job.uid), job.memory_bytes) for job in found]
    table = SeriesTable(scrape.simulated)
    own_names.add(table, scrape, jobs)
    if with_dcgm:
        dcgm_names.add(table, scrape, jobs)
    return table.text()


def _as_job(pod: Pod, device: Device) -> NamedJob:
    memory_bytes = memory_of([process for process in device.processes if process.pid in pod.pids])
    return NamedJob(pod.id, pod.namespace, memory_bytes, pod.name, pod.devices[device.label])


@contextlib.contextmanager
def serving(address: str, sampler: Sampler) -> Iterator[None]:
    config = sampler.config
    hardware = sampler.hardware
    users = UserNames()
    scrape = metrics_server.on_loop(lambda: take(sampler.node, hardware.simulated, sampler.watch, now()))

    def app(request: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        if request["PATH_INFO"] != "/metrics":
            start_response("404 Not Found", [("Content-Type", "text/plain")])
            return [b"The metrics are at /metrics.\n"]
        text = page(scrape(), hardware.slurm_job_of, users.of, config.agent.metrics_dcgm_names)
        start_response("200 OK", [("Content-Type", _CONTENT_TYPE)])
        return [text]

    with metrics_server.serving("agent.metrics", address, AGENT_METRICS_PORT, config.tls, app):
        yield
