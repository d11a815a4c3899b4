"""A check that is a workload on Kubernetes, launched by the leader's own kubectl or helm."""

import asyncio
import contextlib
import itertools
import json
import shutil
from collections.abc import AsyncIterator, Sequence
from typing import Any

from railwatch.checks import manifest
from railwatch.checks.outcome import Outcome
from railwatch.checks.plan import Launch
from railwatch.checks.search.verdicts import Verdict
from railwatch.checks.trials import TestResult
from railwatch.errors import RailwatchError
from railwatch.runtime.commands import run_command
from railwatch.util.text import clean, quoted

TIMEOUT_S = 600.0
_POLL_S, _COMMAND_S = 2.0, 180.0
# Of `helm install`'s flags, those that say where the release is, and kubectl's name for any that it needs.
_PLACES = {"-n": "", "--namespace": "", "--kube-context": "--context", "--kubeconfig": "--kubeconfig"}


def require_tools(launch: Launch) -> None:
    for tool in ("kubectl", *["helm"] * bool(launch.chart)):
        if not shutil.which(tool):
            raise RailwatchError(f"this plan launches a check on Kubernetes, and {tool} is not on the path")


async def run(outcome: Outcome, run_id: str, nodes: Sequence[str]) -> None:
    check, launch = outcome.check, outcome.check.launch
    label, kubectl = check.result_label, ["kubectl", *_places(launch, for_kubectl=True)]
    known = await _labels(kubectl, label)
    for node in nodes:
        if node not in known:
            outcome.skip_unavailable(node, "unreachable: Kubernetes has no such node")
    if not (wanted := [node for node in nodes if node in known]):
        return
    # Whatever it says now is from another run.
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
                        _judge(outcome, node, value)
                await asyncio.sleep(_POLL_S * bool(waiting))
    finally:
        for node in waiting:
            outcome.skip_unavailable(node, f"no {label} came")


def _judge(outcome: Outcome, node: str, value: str) -> None:
    label = outcome.check.result_label
    outcome.keep(TestResult(1, label, (node,), {"": float(value == "pass")}))
    if value == "pass":
        outcome.passes[node].add((label, ""))
    else:
        # What the workload tested, and so whether the hardware is to blame, is not known here.
        outcome.verdicts.append(
            Verdict("node", node, label, f"{label} is {quoted(value)}", (node,), trouble="setup")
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
        document, version = manifest.values(launch), [f"--version={launch.version}"] * bool(launch.version)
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
                await _command("helm", "uninstall", release, "--wait", "--ignore-not-found", *_places(launch))
            elif created.strip():
                await _command(*kubectl, "delete", "--ignore-not-found", "-f", "-", text=created)
        except RailwatchError as error:
            left = (
                f"the release {release}"
                if launch.chart
                else f"what has the label {manifest.RUN_LABEL}={run_id}"
            )
            raise RailwatchError(f"remove {left} by hand: {error}") from None


def _places(launch: Launch, for_kubectl: bool = False) -> list[str]:
    words = [
        part for flag in launch.flags for part in (flag.split("=", 1) if flag.startswith("-") else [flag])
    ]
    named = [(flag, value) for flag, value in itertools.pairwise(words) if flag in _PLACES]
    return [f"{_PLACES[f] if for_kubectl else f}={v}" for f, v in named if _PLACES[f] or not for_kubectl]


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
