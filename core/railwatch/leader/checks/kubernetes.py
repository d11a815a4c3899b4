"""A check that is a workload on Kubernetes, launched by the leader's own kubectl or helm."""

import asyncio
import contextlib
import itertools
import json
import shutil
from collections.abc import AsyncIterator, Sequence
from typing import Any

from railwatch.checks import manifest
from railwatch.checks.outcome import Outcome, PassedTest
from railwatch.checks.plan import Launch
from railwatch.checks.search.verdicts import Defect, Verdict
from railwatch.checks.trials import TestResult
from railwatch.errors import RailwatchError
from railwatch.runtime.commands import run_command
from railwatch.util.text import clean, quoted

TIMEOUT_S = 600.0
_POLL_S = 2.0
_COMMAND_S = 180.0
# Of `helm install`'s flags, those that say where the release is, and kubectl's name for any that it needs.
_DESTINATION_FLAGS = {
    "-n": "",
    "--namespace": "",
    "--kube-context": "--context",
    "--kubeconfig": "--kubeconfig",
}


def require_tools(launch: Launch) -> None:
    for tool in ("kubectl", "helm") if launch.chart else ("kubectl",):
        if not shutil.which(tool):
            raise RailwatchError(f"this plan launches a check on Kubernetes, and {tool} is not in PATH")


async def run(outcome: Outcome, run_id: str, nodes: Sequence[str]) -> None:
    launch = outcome.check.launch
    label = outcome.check.result_label
    kubectl = ["kubectl", *_destination_flags(launch, for_kubectl=True)]
    known = await _labels(kubectl, label)
    for node in nodes:
        if node not in known:
            outcome.skip_unavailable(node, "unreachable: Kubernetes has no such node")
    wanted = [node for node in nodes if node in known]
    if not wanted:
        return
    # A label that a node has now is from an earlier run.
    if stale := [node for node in wanted if known[node] is not None]:
        await _command(*kubectl, "label", "nodes", *stale, f"{label}-")
    outcome.rounds.append(len(wanted))
    waiting = set(wanted)
    try:
        async with _launched(launch, kubectl, run_id, wanted):
            while waiting:
                for node, value in (await _labels(kubectl, label)).items():
                    if node in waiting and value is not None:
                        waiting.remove(node)
                        _add_result(outcome, node, value)
                if waiting:
                    await asyncio.sleep(_POLL_S)
    finally:
        for node in waiting:
            outcome.skip_unavailable(node, f"the workload did not set the label {label}")


def _add_result(outcome: Outcome, node: str, value: str) -> None:
    label = outcome.check.result_label
    outcome.add_result(TestResult(1, label, (node,), {"": float(value == "pass")}))
    if value == "pass":
        outcome.passes[node].add(PassedTest(label, ""))
    else:
        # What the workload tested, and so whether the hardware is to blame, is not known here.
        outcome.verdicts.append(
            Verdict(
                "node",
                node,
                label,
                f"The workload set {label} to {quoted(value)}",
                (node,),
                defect=Defect.SETUP,
            )
        )


@contextlib.asynccontextmanager
async def _launched(
    launch: Launch, kubectl: list[str], run_id: str, nodes: Sequence[str]
) -> AsyncIterator[None]:
    """It only creates, and removes only what it created, even when it is cancelled on the way."""
    release = f"railwatch-{run_id}"
    if launch.manifest:
        document = {"apiVersion": "v1", "kind": "List", "items": manifest.objects(launch, run_id, nodes)}
        words = [*kubectl, "create", "-f", "-", "-o", "json"]
    else:
        document = manifest.values(launch)
        version = [f"--version={launch.version}"] if launch.version else []
        words = ["helm", "install", release, launch.chart, "-f", "-", *version, *launch.flags]
    creating = asyncio.create_task(_execute(words, json.dumps(document, default=str)))
    try:
        status, _, errors = await asyncio.shield(creating)
        if status:
            raise RailwatchError(f"{words[0]}: {clean(errors.strip())}")
        yield
    finally:
        # Of a list that is refused in part, the rest is created, and printed.
        _, created, _ = await creating
        try:
            if launch.chart:
                await _command(
                    "helm", "uninstall", release, "--wait", "--ignore-not-found", *_destination_flags(launch)
                )
            elif created.strip():
                await _command(*kubectl, "delete", "--ignore-not-found", "-f", "-", text=created)
        except RailwatchError as error:
            left = (
                f"the release {release}"
                if launch.chart
                else f"the objects labeled {manifest.RUN_LABEL}={run_id}"
            )
            raise RailwatchError(f"remove {left} by hand: {error}") from None


def _destination_flags(launch: Launch, for_kubectl: bool = False) -> list[str]:
    words = []
    for word in launch.flags:
        words += word.split("=", 1) if word.startswith("-") else [word]
    flags = []
    for flag, value in itertools.pairwise(words):
        if flag not in _DESTINATION_FLAGS:
            continue
        name = _DESTINATION_FLAGS[flag] if for_kubectl else flag
        if name:
            flags.append(f"{name}={value}")
    return flags


async def _labels(kubectl: list[str], label: str) -> dict[str, str | None]:
    nodes: list[dict[str, Any]] = json.loads(await _command(*kubectl, "get", "nodes", "-o", "json"))["items"]
    return {node["metadata"]["name"]: node["metadata"].get("labels", {}).get(label) for node in nodes}


async def _command(*words: str, text: str = "") -> str:
    status, output, errors = await _execute(words, text)
    if status:
        raise RailwatchError(f"{words[0]}: {clean(errors.strip().rpartition(chr(10))[2])}")
    return output


async def _execute(words: Sequence[str], text: str) -> tuple[int | None, str, str]:
    try:
        # In a session of its own, so that Ctrl-C does not stop it before it prints what it has created.
        status, output, errors = await run_command(words, _COMMAND_S, stdin=text.encode(), own_session=True)
    except TimeoutError:
        return 1, "", f"no answer in {_COMMAND_S:.0f} s"
    return status, output.decode(errors="replace"), errors.decode(errors="replace")
