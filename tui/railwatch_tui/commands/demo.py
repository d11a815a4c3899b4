"""`railwatch demo`: runs a monitor and real agents on simulated hardware, and shows the live view."""

import asyncio
import contextlib
import shutil
import sys
import tempfile
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from railwatch.bus.viewer import Viewer
from railwatch.config import (
    MAX_DEMO_AGENTS,
    AgentConfig,
    Config,
    DemoFabric,
    DemoVendor,
    MonitorConfig,
    SlurmConfig,
)
from railwatch.errors import RailwatchError
from railwatch.faults import link_rules
from railwatch.fleet.node import Contact
from railwatch.fleet.snapshot import Snapshot
from railwatch.leader import probes
from railwatch.runtime.daemon import own_state_dir
from railwatch.util.text import counted
from railwatch_tui.commands import stack, watch
from railwatch_tui.setup.toml import ignored_keys, settings_in

MAX_NODES = 20_000
_MAX_NODES_ON_EMBEDDED_BROKER = 1024
_NODES_PER_BLOCK = 16
# So that the stalled job shows soon after the start.
_STALLED_FOR_S = 10.0
_CONGESTED_FOR_S = 15


class DemoOptions(NamedTuple):
    nodes: int
    fabric: str
    seed: int
    faults: list[str]
    headless: bool
    folder: Path | None
    accelerators: list[str]
    history: bool
    # Jobs run, and faults come and go.
    busy: bool
    slurm: bool
    # The config was named on the command line, and not found in a default place.
    names_config: bool
    page: bool


def run(given: Config, broker: str | None, options: DemoOptions) -> int:
    if not 1 <= options.nodes <= MAX_NODES:
        raise RailwatchError(f"--nodes must be from 1 to {MAX_NODES:,}")
    if options.fabric not in list(DemoFabric):
        raise RailwatchError(f"--fabric must be {' or '.join(DemoFabric)}")
    if not set(options.accelerators) <= set(DemoVendor):
        raise RailwatchError(
            f"--accelerators must be one or more of {', '.join(DemoVendor)}, with commas between"
        )
    if options.nodes > MAX_DEMO_AGENTS and options.accelerators != [DemoVendor.NVIDIA]:
        raise RailwatchError(f"--accelerators: a demo of more than {MAX_DEMO_AGENTS} nodes has only nvidia")
    if options.nodes > _MAX_NODES_ON_EMBEDDED_BROKER and not broker:
        raise RailwatchError(
            f"more than {_MAX_NODES_ON_EMBEDDED_BROKER:,} nodes need an external broker, "
            "such as Mosquitto: give --broker"
        )
    if not options.headless:
        watch.require_terminal("--headless")
    # One process samples every node, so a larger fleet is sampled less often.
    config = Config(agent=AgentConfig(sample_interval_s=max(1.0, min(options.nodes, MAX_DEMO_AGENTS) / 32)))
    config.monitor.ping = options.nodes <= MAX_DEMO_AGENTS
    config.monitor.fabric_poll_s = max(2.0, config.agent.sample_interval_s)
    config.monitor.job_stall_s = max(_STALLED_FOR_S, 2 * config.agent.sample_interval_s)
    # Or congestion would be repaired before it had lasted long enough to be a fault.
    congested = link_rules.CONGESTED
    limit = int(congested.limit * _CONGESTED_FOR_S / congested.window_s)
    config.faults.rules = {congested.code: {"limit": limit, "window_s": _CONGESTED_FOR_S}}
    if broker:
        config.broker = given.broker
        config.cluster = given.cluster
        config.tls.ca = given.tls.ca
    if options.slurm:
        config.slurm = SlurmConfig(enabled=True, most_probed_share=1, poll_s=config.monitor.fabric_poll_s)
        # It drains nothing by itself, so a limit would only put a puzzling remark beside the faults.
        config.slurm.most_drained_share = 1
    remarks = take_outputs(given, config, options.names_config, options.page)
    if ignored := ignored_keys(given, config):
        remarks.append(f"The demo does not use these keys of the config: {', '.join(ignored)}")
    with contextlib.ExitStack() as cleanup:
        folder = options.folder or Path(
            cleanup.enter_context(tempfile.TemporaryDirectory(prefix="railwatch-demo-"))
        )
        folder = cleanup.enter_context(own_state_dir(folder, "railwatch"))
        return asyncio.run(_demo(config, broker is None, options, folder, remarks))


def take_outputs(given: Config, config: Config, names_config: bool, page: bool) -> list[str]:
    """Copies the webhooks and the metrics' address, unless that could page someone by surprise.

    `monitor.heartbeat_url` is never copied: the demo's heartbeats would hide the death of a real monitor.
    Returns what to tell the user.
    """
    webhooks = given.monitor.webhooks
    if not webhooks and not given.monitor.metrics:
        if page:
            raise RailwatchError("--page needs a --config with [[monitor.webhooks]] or monitor.metrics")
        return []
    if not page and (not names_config or _describes_a_cluster(given)):
        return ["This config may be a real cluster's, so its webhooks and metrics are off: --page uses them."]
    config.monitor.webhooks = webhooks
    config.monitor.metrics = given.monitor.metrics
    if not webhooks:
        return []
    return [f"The demo sends its incidents, marked as simulated, to {counted(len(webhooks), 'webhook')}."]


def _describes_a_cluster(given: Config) -> bool:
    """A file that was written for the demo has nothing but its outputs, and perhaps a cluster's name."""
    outputs = MonitorConfig(webhooks=given.monitor.webhooks, metrics=given.monitor.metrics)
    written_for_demo = Config(cluster=given.cluster, log_level=given.log_level, monitor=outputs)
    return settings_in(given) != settings_in(written_for_demo)


def topology_yaml(nodes: int) -> str:
    """Slurm's topology.yaml for the demo: a block and a leaf for each 16 nodes, under one spine."""
    firsts = range(1, nodes + 1, _NODES_PER_BLOCK)
    members = {
        k: f"node[{first}-{min(nodes, first + _NODES_PER_BLOCK - 1)}]" for k, first in enumerate(firsts, 1)
    }
    lines = [
        "- topology: blocks",
        "  cluster_default: true",
        "  block:",
        f"    block_sizes: [{_NODES_PER_BLOCK}]",
    ]
    lines += [
        "    blocks:",
        *(f"      - {{block: block{k}, nodes: '{names}'}}" for k, names in members.items()),
    ]
    lines += ["- topology: tree", "  tree:", "    switches:"]
    lines += [f"      - {{switch: spine1, children: 'leaf[1-{len(members)}]'}}"]
    lines += [f"      - {{switch: leaf{k}, nodes: '{names}'}}" for k, names in members.items()]
    return "\n".join(lines) + "\n"


def stand_in_environment(state_dir: Path) -> dict[str, str]:
    """For the monitor. Its path has only the stand-in tools, so it can never sweep a real fabric."""
    return {
        "PATH": str(resources.files("railwatch_agent") / "simulation" / "tools"),
        "RAILWATCH_DEMO_PYTHON": sys.executable,
        "RAILWATCH_DEMO_STATE": str(state_dir.absolute()),
    }


async def _demo(
    config: Config, own_broker: bool, options: DemoOptions, folder: Path, remarks: list[str]
) -> int:
    async with stack.running(folder) as processes:
        if own_broker:
            processes.start_broker(config)
        else:
            await _require_no_real_cluster(config)
        config.topology = folder / "demo-topology.yaml"
        config.topology.write_text(topology_yaml(options.nodes))
        processes.write_config(config)
        arguments = [f"--seed={options.seed}", f"--fabric={options.fabric}"]
        arguments += ["--accelerators", *options.accelerators]
        arguments += (f"--fault={fault}" for fault in options.faults)
        if options.busy:
            arguments.append("--weather")
        # A demo starts with no state, or it would show the faults of the one before.
        for name in ("demo-monitor", "demo-agents"):
            shutil.rmtree(folder / name, ignore_errors=True)
        monitor_arguments = ["--simulated", f"--simulation={folder / 'demo-agents'}"]
        if options.history:
            tape = folder / "demo-past.tape"
            tape.unlink(missing_ok=True)
            arguments.append(f"--tape={tape}")
            monitor_arguments.append(f"--tape={tape}")
        environment = stand_in_environment(folder / "demo-agents")
        processes.start_service(
            "demo-monitor", "railwatch_monitor", *monitor_arguments, environment=environment
        )
        processes.start_service("demo-agents", "railwatch_agent.simulation", *arguments)
        await processes.unless_stopped(_until_faults_are_injected(processes.log_path("demo-agents")))
        for remark in remarks:
            print(remark, file=sys.stderr)
        if not (options.headless and options.folder):
            print(
                f"Starting the demo. To use it from other commands, give --config {processes.config_path}",
                file=sys.stderr,
            )
        probing = asyncio.create_task(_probe_once(config)) if options.busy else None
        try:
            return await processes.serve(config, options.headless, _all_are_accounted_for)
        finally:
            if probing:
                probing.cancel()
    return 0


async def _require_no_real_cluster(config: Config) -> None:
    """Simulated nodes must never join a real cluster, whose monitor would then report them as lost."""
    snapshot = await Viewer(config).locate([])
    real = any(node.status.connection_id and not node.status.simulated for node in snapshot.nodes.values())
    if real or (snapshot.has_roster and not snapshot.simulated):
        raise RailwatchError(
            f"the cluster '{config.cluster}' on {config.broker.address} has real nodes: "
            "give the demo a config with another `cluster`"
        )


async def _until_faults_are_injected(log: Path) -> None:
    while b"ready" not in log.read_bytes().split(b"\n"):
        await asyncio.sleep(0.1)


def _all_are_accounted_for(snapshot: Snapshot) -> bool:
    return bool(snapshot.topology.fabric.cables) and all(
        node.live or (node.contact is Contact.LOST and node.monitor_faults)
        for node in snapshot.nodes.values()
    )


async def _probe_once(config: Config) -> None:
    """Run two probes, so that the Traffic view has results. An injected fault may keep them from running."""
    with contextlib.suppress(RailwatchError):
        pair = "node1", "node2"
        await (await probes.plan_all_reduce(config, list(pair), None, 1 << 30, 10)).lead(config)
        await (await probes.plan_rdma(config, pair, 0, 1 << 16, 2.0)).lead(config)
