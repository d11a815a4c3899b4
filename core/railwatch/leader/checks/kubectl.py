"""Creates, watches and removes workloads on Kubernetes, with the leader's own kubectl and helm."""

import asyncio
import itertools
import json
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from railwatch.checks import manifest
from railwatch.checks.launches import Node
from railwatch.checks.plan import Launch
from railwatch.checks.workload import PASSIVE_KINDS, Listing, Object
from railwatch.errors import RailwatchError
from railwatch.files import documents
from railwatch.files.yaml_tree import syntax_errors
from railwatch.runtime.commands import run_command
from railwatch.util.text import clean

_COMMAND_S = 180.0
# Our choice: a helm process takes about 100 MB, and a check may have a release for each node.
_COMMANDS_AT_ONCE = 8
_SKIP_TLS = "--kube-insecure-skip-tls-verify"
# Of `helm install`'s flags, those that say where the release is, and kubectl's name for any that it needs.
_DESTINATION_FLAGS = {
    "-n": "",
    "--namespace": "",
    "--kube-context": "--context",
    "--kubeconfig": "--kubeconfig",
    "--kube-apiserver": "--server",
    "--kube-token": "--token",
    "--kube-as-user": "--as",
    "--kube-as-group": "--as-group",
    "--kube-ca-file": "--certificate-authority",
    "--kube-tls-server-name": "--tls-server-name",
    _SKIP_TLS: "--insecure-skip-tls-verify",
}
# The status of a command that was killed at its time limit. No exit or signal gives it.
_NO_ANSWER = 256
_GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")
# What stands between a workload and its pods, and what says why it has none.
_ALWAYS_LISTED = ("pods", "jobs.batch", "events")


def require_tools(launch: Launch) -> None:
    for tool in ("kubectl", "helm") if launch.chart else ("kubectl",):
        if not shutil.which(tool):
            raise RailwatchError(f"this plan launches a check on Kubernetes, and {tool} is not in PATH")


class Client:
    """The cluster that a check's flags name, or else the current one."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.kubectl = ["kubectl", *_destination_flags(launch, for_kubectl=True)]
        self.turns = asyncio.Semaphore(_COMMANDS_AT_ONCE)

    async def nodes(self) -> list[Node]:
        nodes = []
        for item in await self._get("nodes"):
            allocatable = item.get("status", {}).get("allocatable", {})
            counts = (allocatable.get(name, "") for name in _GPU_RESOURCES)
            gpus = sum(int(count) for count in counts if count.isdecimal())
            nodes.append(Node(item["metadata"]["name"], item["metadata"].get("labels", {}), gpus))
        return nodes

    async def remove_label(self, label: str, nodes: Sequence[str]) -> None:
        await _command(*self.kubectl, "label", "nodes", *nodes, f"{label}-")

    async def listing(self, created: Iterable[Object]) -> Listing:
        """One call for each namespace, however many launches there are."""
        resources: dict[str, dict[str, None]] = defaultdict(lambda: dict.fromkeys(_ALWAYS_LISTED))
        for each in created:
            own = resources[each.metadata.namespace]
            if each.kind == "Deployment":
                own["replicasets.apps"] = None
            if each.kind not in ("Pod", "Job"):
                own[f"{each.kind}.{each.api_version.rpartition('/')[0]}".rstrip(".")] = None
        items = []
        for namespace, own in resources.items():
            items += await self._get(",".join(own), f"--namespace={namespace}")
        return Listing(_objects(items))

    async def _get(self, *words: str) -> list[dict[str, Any]]:
        output = await _command(*self.kubectl, "get", *words, "-o", "json")
        return list(documents.from_json(output, "kubectl's output")["items"])


class Release:
    """A manifest's objects, or a Helm release. It removes only what it created, even after a cancellation."""

    def __init__(
        self, client: Client, launch_id: str, nodes: Sequence[Node], variables: Mapping[str, str]
    ) -> None:
        self._client = client
        self._id = launch_id
        self._name = f"railwatch-{launch_id}"
        self._nodes = nodes
        self._variables = variables
        self._creating: asyncio.Task[tuple[int, str, str]] | None = None
        # Those of its objects that run something.
        self.objects: list[Object] = []

    async def create(self) -> None:
        launch = self._client.launch
        if launch.manifest:
            items = manifest.objects(launch, self._id, self._nodes, self._variables)
            document = {"apiVersion": "v1", "kind": "List", "items": items}
            words = [*self._client.kubectl, "create", "-f", "-"]
        else:
            document = manifest.values(launch, self._id, self._nodes, self._variables)
            version = [f"--version={launch.version}"] if launch.version else []
            flags = [*_large_numbers(document), *version, *launch.flags]
            words = ["helm", "install", self._name, launch.chart, "-f", "-", *flags]
        async with self._client.turns:
            text = json.dumps(document, default=str)
            self._creating = asyncio.create_task(_execute([*words, "-o", "json"], text))
            status, output, errors = await asyncio.shield(self._creating)
        if status:
            raise RailwatchError(f"{words[0]}: {clean(errors.strip())}")
        made = _rendered(output) if launch.chart else _objects(_json_values(output))
        self.objects = [each for each in made if each.kind not in PASSIVE_KINDS]

    async def remove(self) -> None:
        if not self._creating:
            return
        launch = self._client.launch
        # Of a list that is refused in part, the rest is created, and printed.
        status, created, errors = await self._creating
        try:
            async with self._client.turns:
                if launch.chart:
                    flags = _destination_flags(launch)
                    await _command("helm", "uninstall", self._name, "--wait", "--ignore-not-found", *flags)
                elif status == _NO_ANSWER:
                    raise RailwatchError(f"kubectl did not say which it created: {errors}")
                elif created.strip():
                    words = ["delete", "--ignore-not-found", "-f", "-"]
                    await _command(*self._client.kubectl, *words, text=created)
        except RailwatchError as error:
            left = f"the objects labeled {manifest.RUN_LABEL}={self._id}"
            if launch.chart:
                left = f"the release {self._name}"
            raise RailwatchError(f"remove {left} by hand: {error}") from None
        self._creating = None


def _large_numbers(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Helm reads a file's numbers as floats, and so renders 1048576 as 1.048576e+06. `--set` keeps it."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _large_numbers(value, f"{prefix}{key}.")
        elif isinstance(value, int) and abs(value) >= 1_000_000:
            yield f"--set={prefix}{key}={value}"


def _json_values(output: str) -> list[Any]:
    """kubectl prints one for each object. Helm may first print where it pulled a chart from."""
    values = []
    end = 0
    while (start := output.find("{", end)) >= 0:
        try:
            value, end = json.JSONDecoder().raw_decode(output, start)
        except ValueError as error:
            raise RailwatchError(f"cannot read what was created on Kubernetes: {error}") from None
        values.append(value)
    return values


def _rendered(output: str) -> list[Object]:
    """The objects of the release that `helm install` printed."""
    objects = []
    for release in _json_values(output):
        text = release.get("manifest", "")
        with syntax_errors(text, Path("the release's manifest")):
            items = [each for each in yaml.load_all(text, yaml.CBaseLoader) if each]
        for item in items:
            metadata = item.get("metadata", {})
            place = {
                "name": metadata.get("name", ""),
                "namespace": metadata.get("namespace") or release["namespace"],
            }
            objects.append({"apiVersion": item["apiVersion"], "kind": item["kind"], "metadata": place})
    return _objects(objects)


def _objects(items: list[Any]) -> list[Object]:
    return documents.convert(items, list[Object], "kubectl's output", "a list of Kubernetes objects")


def _destination_flags(launch: Launch, for_kubectl: bool = False) -> list[str]:
    words = []
    for word in launch.flags:
        if word == _SKIP_TLS:
            words += [word, "true"]
        elif word.startswith("-n") and word != "-n":
            words += ["-n", word.removeprefix("-n").removeprefix("=")]
        else:
            words += word.split("=", 1) if word.startswith("-") else [word]
    flags = []
    for flag, value in itertools.pairwise(words):
        if flag not in _DESTINATION_FLAGS:
            continue
        name = _DESTINATION_FLAGS[flag] if for_kubectl else flag
        if name:
            flags.append(f"{name}={value}")
    return flags


async def _command(*words: str, text: str = "") -> str:
    status, output, errors = await _execute(words, text)
    if status:
        raise RailwatchError(f"{words[0]}: {clean(errors.strip().rpartition(chr(10))[2])}")
    return output


async def _execute(words: Sequence[str], text: str) -> tuple[int, str, str]:
    try:
        # In a session of its own, so that Ctrl-C does not stop it before it prints what it has created.
        status, output, errors = await run_command(words, _COMMAND_S, stdin=text.encode(), own_session=True)
    except TimeoutError:
        return _NO_ANSWER, "", f"no answer in {_COMMAND_S:.0f} s"
    return status, output.decode(errors="replace"), errors.decode(errors="replace")
