"""The options and help of `railwatch up` and `railwatch demo`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from railwatch_tui.cli.options import (
    BrokerUrl,
    ConfigFile,
    Headless,
    TopologyFile,
    given,
    path_of,
    settings_of,
)


def up(
    context: typer.Context,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
    topology: TopologyFile = None,
    headless: Headless = False,
    folder: Annotated[
        Path | None,
        Option(
            "--dir",
            metavar="DIR",
            help="The folder for the config, state and logs.  [default: ~/.local/state/railwatch/up]",
        ),
    ] = None,
) -> None:
    """Watch this machine, with no setup.

    This runs a broker, an agent and a monitor, and opens the live view. They all stop when you quit. It never
    pages anyone or drains a node.

    \b
    Examples:
      railwatch up
      railwatch up --headless
    """
    from railwatch_tui.commands import up

    settings = settings_of(context, joins_up=False)
    named = path_of(context, "topology")
    raise typer.Exit(up.run(settings, given(context, "broker"), named, headless, folder))


def demo(
    context: typer.Context,
    nodes: Annotated[
        int,
        Option(
            metavar="N", help="The number of simulated nodes, up to 20,000. More than 1,024 need --broker."
        ),
    ] = 64,
    # Not named `fabric`, which other commands have as the path of a saved fabric.
    cabling: Annotated[
        str,
        Option(
            "--fabric",
            metavar="rails|tree",
            help="With rails, each rack has a leaf for each rail, under several spines. "
            "With tree, it has one leaf.",
        ),
    ] = "rails",
    accelerators: Annotated[
        str,
        Option(
            metavar="VENDOR,...",
            help="nvidia, amd or ascend. Several vendors share the nodes equally, in order.",
        ),
    ] = "nvidia",
    seed: Annotated[int, Option(metavar="S", help="The random seed for the simulation.")] = 0,
    fault: Annotated[
        list[str] | None,
        Option(metavar="KIND:TARGET", help="Inject a fault from the list above. Repeatable."),
    ] = None,
    history: Annotated[
        bool | None,
        Option(
            "--history/--no-history",
            help="Start with two weeks of simulated history.  [default: yes, unless --headless]",
            show_default=False,
        ),
    ] = None,
    busy: Annotated[
        bool | None,
        Option(
            "--busy/--idle",
            help="Run jobs, and have faults come and go.  [default: busy, unless --headless]",
            show_default=False,
        ),
    ] = None,
    slurm: Annotated[
        bool | None,
        Option(
            "--slurm/--no-slurm",
            help="Simulate Slurm, so that nodes can be drained and returned.  [default: yes, unless "
            "--headless and idle]",
            show_default=False,
        ),
    ] = None,
    page: Annotated[
        bool,
        Option(
            "--page",
            help="Use the config's webhooks and metrics even if it is a real cluster's. This pages whoever "
            "is on call.",
        ),
    ] = False,
    headless: Headless = False,
    folder: Annotated[
        Path | None,
        Option(
            "--dir",
            metavar="DIR",
            help="The folder for the demo's config, state and logs.  [default: a temporary folder]",
        ),
    ] = None,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Explore a simulated cluster. No hardware is needed.

    Real agents and a real monitor run on simulated nodes: node1, node2 and so on, each with gpu0 to gpu7 and
    nic0 to nic7. In the live view, jobs run under a simulated Slurm, and faults come and go. With --headless,
    there are only the faults that you inject. Other commands reach the demo with --config DIR/railwatch.toml.

    \b
    Faults that the agents and the monitor detect:
      xid79:node7/gpu3        a GPU falls off the bus (Xid 79)
      uce:node7/gpu3          an uncorrectable ECC error (DBE, Xid 48)
      contained:node7/gpu3    a contained ECC error (Xid 94)
      single-bit:node7/gpu3   single-bit ECC errors (Xid 92)
      remap:node7/gpu3        a memory row is waiting to be remapped
      app-error:node7/gpu3    an application error (Xid 31)
      nvlink:node7/gpu3       two NVLinks are down
      stall:node7/gpu3        a driver call hangs
      port-down:node7/nic3    a port is down
      flap:node7/nic3         a port keeps going down and up
      noisy-nic:node7/nic3    symbol errors and lost pings
      power-brake:node7       the power brake throttles every GPU
      lost:node7              a node stops reporting
      nvme-dead:node7         the kernel gives up on an NVMe drive
      site-check:node7        a critical site check fails
      mount-hung:node7        one node's mount hangs
      file-server:nfs1        every node's mount hangs

    \b
    Faults with --accelerators amd or ascend:
      amd-fatal:node7/gpu3        amdgpu logs a fatal hardware error
      amd-uce:node7/gpu3          an uncorrectable ECC error
      amd-page-fault:node7/gpu3   an application's page fault
      xgmi:node7/gpu3             an XGMI link is down
      npu-uce:node7/npu3          an uncorrectable HBM error (80E01801)
      npu-link:node7/npu3         an NPU's RoCE link is down (81078603)
      npu-lost:node7/npu3         an NPU stops responding

    \b
    Faults of the fabric (with --fabric tree, write leaf1/129 and leaf1):
      link-down:leaf1-r2/33        an uplink is down
      link-narrow:leaf1-r2/33      an uplink runs on two of its four lanes
      link-flap:leaf1-r2/33        an uplink keeps going down and up
      link-errors:leaf1-r2/33      an uplink counts symbol errors
      link-congested:leaf1-r2/33   other traffic fills an uplink
      switch-down:leaf1-r2         a switch is dead
      miscabled:node7/nic3         a cable is plugged into the wrong leaf

    \b
    Faults that only `railwatch check run` finds:
      slow-gpu:node7/gpu3     a GPU runs at 40% of its speed
      slow-nic:node7/nic3     a NIC runs at 40% of its speed
      slow-cable:node7/nic3   a cable carries 40% of its rate
      slow-node:node7         a node runs at 40% of its speed
      slow-switch:leaf1       a rack's switches run at 40% of their speed
      slow-link:leaf1         a rack's uplinks run at 40% of their speed
      wrong-gpu:node7/gpu3    a GPU computes wrong results

    \b
    Examples:
      railwatch demo
      railwatch demo --headless --dir demo --nodes 8 --fault xid79:node7/gpu3
      railwatch demo --headless --dir demo --history
    """
    from railwatch_tui.commands import demo

    is_busy = not headless if busy is None else busy
    options = demo.DemoOptions(
        nodes=nodes,
        fabric=cabling,
        seed=seed,
        faults=fault or [],
        headless=headless,
        folder=folder,
        accelerators=accelerators.split(","),
        history=not headless if history is None else history,
        busy=is_busy,
        slurm=(is_busy or not headless) if slurm is None else slurm,
        names_config=given(context, "config") is not None,
        page=page,
    )
    raise typer.Exit(demo.run(settings_of(context, joins_up=False), given(context, "broker"), options))
