"""The `railwatch-agent` command."""

import asyncio
import ipaddress
from pathlib import Path

from railwatch.files.disk import service_state_dir
from railwatch.runtime import daemon
from railwatch.util.names import require_name, this_host
from railwatch_agent import privileges

NAME = "railwatch-agent"


def main() -> None:
    parser = daemon.argument_parser(NAME, "Watch this node's accelerators and NICs, and run probes.")
    parser.add_argument("--node", metavar="NAME", help="this node's name (default: the short host name)")
    parser.add_argument(
        "--ip",
        type=ipaddress.ip_address,
        metavar="ADDRESS",
        help="the IP address at which others reach this node, in place of agent.advertise",
    )
    parser.add_argument(
        "--root",
        type=Path,
        default=Path("/"),
        metavar="DIR",
        help="read sys/, proc/ and dev/kmsg under this folder (default: /; in a container, use /proc/1/root)",
    )
    daemon.add_examples(
        parser,
        "--config /etc/railwatch/agent/railwatch.toml",
        "--broker mqtt://127.0.0.1:1883 --log-level debug",
    )
    arguments = parser.parse_args()
    privileges.narrow(arguments.root)

    async def serve(stop: asyncio.Event) -> None:
        from railwatch_agent.agent import run_agent
        from railwatch_agent.machine import real_hardware

        settings, config_path = daemon.load_config(arguments)
        node = require_name(arguments.node or settings.agent.node or this_host(), "node")
        if arguments.ip:
            settings.agent.advertise = f"[{arguments.ip}]" if arguments.ip.version == 6 else str(arguments.ip)
        state_dir = arguments.state_dir or settings.agent.state_dir or service_state_dir("agent")
        hardware = real_hardware(arguments.root, settings.agent)
        if settings.kubernetes.enabled:
            from railwatch_agent.collectors.pods import with_pods

            hardware = with_pods(hardware, arguments.root, settings.kubernetes)
        await run_agent(settings, node, hardware, state_dir, stop, config_path)

    daemon.run(NAME, serve)


if __name__ == "__main__":
    main()
