"""The hold rule over MindCluster's own documents, as its clusterd applies it."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct

from railwatch.devices.ascend import device_info
from railwatch.devices.ascend.device_info import DeviceCode, NodeInfo
from railwatch.devices.ascend.rank_table import Server
from railwatch.devices.ascend.rules import PREFIX
from railwatch.faults import holds
from railwatch.faults.holds import DeviceRef, HoldVerdict, JobReport, RawFault, RegisteredJob
from railwatch.files import documents

# clusterd's time for what has not happened.
_NEVER = 2**63 - 1
_FAULT_TYPES = {holds.UCE: "0", holds.HCCL_RETRY: "2"}

# By job, and then by node.
Servers = dict[str, dict[str, Server]]


class _Report(Struct, rename="pascal", forbid_unknown_fields=True):
    # When the job noticed, whatever its name says.
    recover_time: int = _NEVER
    complete_time: int = _NEVER
    report_time: int = _NEVER
    fault_type: str = ""


def load_servers(path: Path) -> Servers:
    return documents.load(path, Servers, "a list of jobs and their devices")


def load_reports(path: Path) -> list[JobReport]:
    document = documents.read(path)
    if isinstance(document, dict) and document.keys() == {"RetryMap"}:
        document = document["RetryMap"] or {}
    by_job = documents.convert(document, dict[str, dict[str, dict[str, _Report]]], str(path), "a RetryMap")
    return [
        JobReport(
            job,
            DeviceRef(node, device),
            r.recover_time,
            None if r.complete_time == _NEVER else r.complete_time,
        )
        for job, nodes in by_job.items()
        for node, devices in nodes.items()
        for device, r in devices.items()
        if r.recover_time != _NEVER
    ]


def jobs_of(servers: Servers, tolerant: list[str], infos: list[NodeInfo]) -> list[RegisteredJob]:
    types = {info.node: [resource.rpartition("/")[2] for resource in info.resources] for info in infos}
    return [
        RegisteredJob(
            job,
            job in tolerant,
            frozenset(
                DeviceRef(server.server_name or name, f"{kind}-{rank.device_id}")
                for name, server in own.items()
                for kind in types.get(server.server_name or name, ())
                for rank in server.device
            ),
        )
        for job, own in servers.items()
    ]


def raw_of(info: NodeInfo, code: DeviceCode) -> RawFault:
    return RawFault(DeviceRef(info.node, code.device), PREFIX + code.code, code.time_ms)


@dataclass(frozen=True)
class FilterPass:
    """One pass over the documents, at one time."""

    infos: list[NodeInfo]
    jobs: list[RegisteredJob]
    reports: list[JobReport]
    now_ms: int
    windows: holds.Windows

    @cached_property
    def raws(self) -> list[RawFault]:
        return [raw_of(info, code) for info in self.infos for code in info.codes]

    @cached_property
    def verdicts(self) -> dict[RawFault, HoldVerdict]:
        return holds.judge(self.raws, self.jobs, self.reports, self.now_ms, self.windows)

    @cached_property
    def filtered(self) -> list[NodeInfo]:
        held = {raw for raw, verdict in self.verdicts.items() if verdict.phase}
        return [
            device_info.without(i, {code for code in i.codes if raw_of(i, code) in held}) for i in self.infos
        ]

    def retryable_devices(self) -> dict[str, Any]:
        """By node, each device with a code that can be retried, whoever has it."""
        return self._by_node({raw.place for raw in self.raws}, {})

    def tolerant_jobs(self) -> dict[str, Any]:
        """The same for each tolerant job's devices, with its reports."""
        return {
            job.id: {
                "JobId": job.id,
                "RetryNode": self._by_node(job.places, {r.place: r for r in self.reports if r.job == job.id}),
            }
            for job in self.jobs
            if job.tolerant
        }

    def _by_node(self, places: Container[DeviceRef], reports: dict[DeviceRef, JobReport]) -> dict[str, Any]:
        devices: dict[str, dict[str, Any]] = defaultdict(dict)
        for place, code, time_ms in self.raws:
            if code in _FAULT_TYPES and place in places:
                report = reports.get(place, JobReport("", place, _NEVER))
                detail = {
                    "FaultTime": time_ms,
                    "RecoverTime": report.reported_ms,
                    "CompleteTime": _NEVER if report.completed_ms is None else report.completed_ms,
                    "FaultType": _FAULT_TYPES[code],
                }
                devices[place.node][place.device] = {"DeviceName": place.device, "FaultDetail": detail}
        return {node: {"NodeName": node, "DeviceInfo": own} for node, own in devices.items()}
