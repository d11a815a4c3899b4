"""railwatch up"""

import asyncio
from pathlib import Path

from railwatch.bus.viewer import Viewer
from railwatch.config import BrokerConfig, Config, TlsConfig
from railwatch.files import user_state_dir
from railwatch.names import require_name, this_host
from railwatch.service import own_state_dir
from railwatch_tui.commands import stack, watch

# So that the other commands find it with no options, if it is free.
_USUAL_PORT = 1883


def run(
    config: Config, broker: str | None, topology: Path | None, headless: bool, folder: Path | None
) -> int:
    if broker is None:
        # Whatever cluster the config is for, this watches one machine and listens only on loopback.
        config.broker, config.tls = BrokerConfig(), TlsConfig()
        config.topology, config.fabric, config.tpu, config.nodes = topology, None, None, ""
    node = require_name(config.agent.node or this_host(), "node")
    Viewer(config)
    if not headless:
        watch.require_terminal("--headless")
    with own_state_dir(folder or user_state_dir() / "up", "railwatch") as folder:
        return asyncio.run(_up(config, node, broker is None, headless, folder))


async def _up(config: Config, node: str, own_broker: bool, headless: bool, folder: Path) -> int:
    async with stack.running(folder) as processes:
        if own_broker:
            config.broker.url = processes.start_broker(_USUAL_PORT)
        # So that the commands find its sockets, and it does not take the service's.
        config.agent.state_dir, config.agent.job_socket = folder / "agent", None
        processes.write_config(config)
        processes.start_service("monitor", "railwatch_monitor")
        processes.start_service("agent", "railwatch_agent")
        return await processes.serve(config, headless, lambda snapshot: snapshot.node(node).live)
    return 0
