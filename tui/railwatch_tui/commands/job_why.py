"""railwatch job why JOBID, and railwatch job stacks."""

import asyncio
import contextlib
import datetime
import math
import os
import shutil
import stat
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from railwatch.config import Config
from railwatch.errors import RailwatchError, cause_of
from railwatch.faults import job_rules
from railwatch.fleet.annotations import ScheduledJob
from railwatch.fleet.job_pods import pods_of
from railwatch.fleet.node import Node
from railwatch.jobs import locate
from railwatch.jobs import suspects as job_suspects
from railwatch.jobs.diagnosis import file_verdict, hardware, job_files, log_verdict, pod_output, stack_groups
from railwatch.jobs.diagnosis.job_files import JobFiles
from railwatch.jobs.diagnosis.pod_output import PodOutput
from railwatch.jobs.diagnosis.stack_groups import StackGroup
from railwatch.jobs.running import longest_period_s
from railwatch.jobs.suspects import RankedDevice
from railwatch.rpc import monitor_client, operations
from railwatch.rpc.agent_client import NodeRefused
from railwatch.schedulers.base import RUNNING
from railwatch.util import hostlist
from railwatch.util.names import typed_job_id
from railwatch.util.text import capitalized, clean, quoted
from railwatch.v1 import control_pb2
from railwatch.wire.faults import timestamp, unix_s_of
from railwatch.wire.history import JobRecord
from railwatch.wire.incidents import JobDocument
from railwatch.wire.job_records import FileVerdict, JobFacts
from railwatch.wire.pod_logs import PodLog, read_entry
from railwatch.wire.stacks import ProcessStack
from railwatch.wire.verdicts import FailureClass, JobVerdict
from railwatch_tui.commands import job_verdict, output, status
from railwatch_tui.commands.job_verdict import FilesRead, exit_status, read_of, say
from railwatch_tui.text.jobs import lines, live
from railwatch_tui.text.jobs import verdict as text
from railwatch_tui.text.timeline import when

if TYPE_CHECKING:
    from railwatch.rpc.agent_client import Stub

_LISTED = 20
_STACKS_TIMEOUT_S = 100.0


class JobAnswer(Struct):
    """The answer of `job why JOBID`."""

    simulated: bool
    job: JobDocument
    # A hostlist.
    nodes: str
    state: str
    verdict: JobVerdict
    files: FilesRead
    # A hostlist of the nodes whose faults may have been missed.
    unwatched: str
    # Both only of a running job, and not if files were named.
    watched_s: int = 0
    devices: list[RankedDevice] = []


class StacksAnswer(Struct):
    job: JobDocument
    groups: list[StackGroup]
    # By node, why it gave no stacks.
    problems: dict[str, str]


def why(config: Config, job_id: str, paths: Sequence[Path], record: bool, as_json: bool) -> int:
    typed = job_id
    job_id = typed_job_id(typed)
    if job_id.removeprefix(job_rules.PREFIX).isdecimal():
        job_id = job_id.removeprefix(job_rules.PREFIX)
    running: tuple[ScheduledJob, list[Node]] | None = None
    longest_s = math.inf
    try:
        facts = asyncio.run(monitor_client.job_facts(config, job_id))
    except RailwatchError as no_record:
        if paths:
            # What looked like NAMESPACE/NAME may be a mistyped path, which is then named as missing.
            paths = [Path(typed), *paths] if "/" in typed else paths
            return job_verdict.from_files(
                paths, as_json, f"no hardware fault could be looked up: {no_record}"
            )
        # The agents know a running job without the monitor.
        try:
            snapshot, _ = status.look(config, None)
            running = locate.running_job(snapshot, job_id)
        except RailwatchError as error:
            raise RailwatchError(_not_found(typed, job_id, error, no_record)) from None
        longest_s = longest_period_s(job_id, snapshot)
        facts = _unrecorded(*running)
    if facts.job.state == RUNNING and record:
        # Slurm gives a job's last state only after its epilog.
        facts.job.state = "failed"
    if facts.job.state == RUNNING and not paths and not running:
        snapshot, _ = status.look(config, None)
        longest_s = longest_period_s(job_id, snapshot)
        # It may have ended since the monitor's last poll.
        with contextlib.suppress(RailwatchError):
            running = locate.running_job(snapshot, job_id)

    files, read = _read(config, facts, paths)
    if record and files:
        try:
            asyncio.run(monitor_client.record_verdict(config, job_id, files))
        except RailwatchError as error:
            read.problems.append(f"the verdict was not recorded: {error}")
    job = facts.job
    answer = JobAnswer(
        simulated=job.simulated,
        job=JobDocument(job.id, job.name, job.user, job.partition, job.squeue_id),
        nodes=job.nodes,
        state=job.state,
        verdict=hardware.verdict_of(facts, files).filled_in(job.squeue_id or job.id),
        files=read,
        unwatched=facts.unwatched,
    )
    if running:
        answer.job = JobDocument(**running[0].json())
        answer.nodes = hostlist.compress([node.name for node in running[1]])
        answer.watched_s = round(job_suspects.watched_s(running[1]))
        answer.devices = job_suspects.suspects(running[1], running[0].id)
    if as_json:
        output.print_json(answer)
    else:
        _say(answer, job, running, longest_s)
    return (output.exit_status(running[1]) if running else 0) or exit_status(answer.verdict)


def _not_found(typed: str, job_id: str, not_running: RailwatchError, no_record: RailwatchError) -> str:
    causes = [str(not_running).rstrip("."), f"Its history could not be read: {no_record}"]
    if not job_id[:1].isdecimal():
        if isinstance(no_record, NodeRefused):
            # The monitor did answer.
            causes[1] = capitalized(no_record.cause)
        causes.append(f"No file or folder is named {quoted(typed)}")
    return ". ".join(causes)


def _unrecorded(job: ScheduledJob, nodes: Sequence[Node]) -> JobFacts:
    """With no history, nothing is known of the job's last minutes."""
    now_unix_s = time.time()
    names = hostlist.ordered(node.name for node in nodes)
    simulated = any(node.status.simulated for node in nodes)
    record = JobRecord(**job.json(), nodes=names, started=timestamp(now_unix_s), simulated=simulated)  # type: ignore[arg-type]
    return JobFacts(record, now_unix_s, unwatched=names)


def _read(config: Config, facts: JobFacts, named: Sequence[Path]) -> tuple[FileVerdict | None, FilesRead]:
    """The files that were named, or else the job's output."""
    entries = list(filter(None, map(read_entry, facts.job.outputs)))
    pods = list(map(PodOutput, entries))
    if named:
        files = job_files.read(named)
        files.require_any()
    elif entries:
        pods, files = _read_pods(config, entries)
    else:
        files = _read_outputs(facts.job)
    if not files.logs and not files.dumps and not (pods and pods[0].ending):
        return None, read_of(files)
    printed = log_verdict.first_error_time(files.log)
    zones = (datetime.datetime.now().astimezone().tzinfo or datetime.UTC, datetime.UTC)
    error_unix_s = hardware.error_unix_s(printed, facts, zones) if printed else None
    if printed and not error_unix_s:
        files.skip("the first error's time", "not in the job's last 35 minutes, in your time zone or in UTC")
    verdict = pod_output.verdict_of(files, pods, facts.job.state) if pods else file_verdict.verdict_of(files)
    return FileVerdict(verdict, error_unix_s), read_of(files)


def _read_pods(config: Config, entries: Sequence[PodLog]) -> tuple[list[PodOutput], JobFiles]:
    from railwatch.schedulers import kubectl_logs

    most = kubectl_logs.MAX_PODS
    pods = kubectl_logs.read(entries[:most], config.kubernetes.accelerator_resources)
    files = pod_output.files_of(pods, is_partial=len(entries) > most)
    if len(entries) > most:
        files.skip("the pods' logs", f"only {most:,} of {len(entries):,} were read, the failed pods first")
    return [*pods, *map(PodOutput, entries[most:])], files


def _read_outputs(job: JobRecord) -> JobFiles:
    refusals = {Path(each): _why_not_its_output(Path(each), job) for each in job.outputs}
    files = job_files.read([path for path, cause in refusals.items() if not cause])
    for path, cause in refusals.items():
        if cause:
            files.lose(path, cause)
    return files


def _why_not_its_output(path: Path, job: JobRecord) -> str:
    """The job's owner chose the path, and the caller may be root."""
    try:
        found = path.stat()
        if stat.S_ISREG(found.st_mode) and (found.st_uid == os.getuid() != 0 or path.owner() == job.user):
            return ""
    except OSError as error:
        return f"cannot read: {error.strerror}"
    except KeyError:
        pass
    return "not a plain file of the job's user. To read it anyway, name it after the job's ID"


def _say(
    answer: JobAnswer, job: JobRecord, running: tuple[ScheduledJob, list[Node]] | None, longest_s: float
) -> None:
    if not running:
        shown = ScheduledJob(*(clean(each or "", 100) for each in msgspec.structs.astuple(answer.job)))
        end = when(unix_s_of(job.ended), " at %a %b %d %H:%M:%S") if job.ended else ""
        output.say(f"Job {shown} on {clean(job.nodes, 80)}: {clean(job.state, 20)}{end}")
    if not running or answer.verdict.failure_class is not FailureClass.NONE:
        say(answer.verdict, answer.files, job.id)
    has_suspects = any(device.reasons for device in answer.devices)
    if running and (has_suspects or answer.verdict.failure_class is FailureClass.NONE):
        width = shutil.get_terminal_size((110, 24)).columns
        output.say(*map(str, live.heading(*running, answer.devices, width, longest_s)))
        flagged = [device for device in answer.devices if device.reasons]
        if flagged:
            output.say(*map(str, live.suspects(flagged[:_LISTED])))
        if len(flagged) > _LISTED:
            output.say(lines.more_in_json(len(flagged) - _LISTED))
    if answer.simulated:
        output.say(output.SIMULATED)


def stacks(config: Config, job_id: str, as_json: bool) -> int:
    snapshot, _ = status.look(config, None)
    job, nodes = locate.running_job(snapshot, typed_job_id(job_id))

    async def call(name: str, agent: "Stub") -> list[ProcessStack]:
        # A heterogeneous job has another id on each component's nodes.
        ids = [each.id for each in snapshot.node(name).known_jobs if each.squeue_id.startswith(f"{job.id}+")]
        pods = [pod.id for pod in pods_of(job.id, snapshot.node(name))]
        found = []
        for key in pods or ids[:1] or [job.id]:
            request = control_pb2.GetStacksRequest(node=name, job=key)
            response = await agent.GetStacks(request, timeout=_STACKS_TIMEOUT_S)
            try:
                found += msgspec.json.decode(response.json, type=list[ProcessStack])
            except msgspec.DecodeError:
                raise RailwatchError("its stacks cannot be read: use the same Railwatch version") from None
        return found

    answers = asyncio.run(operations.on_each(config, [node.name for node in nodes], call))
    problems = {
        name: cause_of(each, name) for name, each in answers.items() if isinstance(each, RailwatchError)
    }
    groups = stack_groups.grouped({name: each for name, each in answers.items() if isinstance(each, list)})
    if as_json:
        output.print_json(StacksAnswer(JobDocument(**job.json()), groups, problems))
    else:
        output.say(*map(str, text.stack_lines(groups)))
        for cause in dict.fromkeys(problems.values()):
            output.say(f"! {hostlist.brief(name for name in problems if problems[name] == cause)}: {cause}")
        if not groups and not problems:
            output.say(f"Job {job} has no worker process yet.")
    return 0 if any(group.frames for group in groups) and not problems else 2
