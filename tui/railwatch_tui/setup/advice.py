"""The advice of `railwatch doctor` that depends on how the services were installed."""

from collections.abc import Mapping
from typing import NamedTuple

from railwatch.wire.meanings import KUBERNETES


class Advice(NamedTuple):
    """Each field is what to do about one kind of problem."""

    silent_monitor: str
    monitor_notice: str
    no_webhook: str
    silent_agent: str
    agent_notice: str
    agent_certificate: str
    stale_revocations: str
    no_lldp: str
    # By the name of a library that a worker cannot import.
    libraries: Mapping[str, str]


RENEW = (
    "Run `railwatch init` again on the host that has ca/. "
    "Then copy the new tls.crt into place, and restart the service that uses it."
)
_WITHOUT_PYVERBS = (
    "Without pyverbs, a node with RDMA ports cannot run RDMA probes or pass a check, so the monitor cannot "
    "return it to service after a drain."
)
SYSTEMD = Advice(
    silent_monitor="Check `systemctl status railwatch-monitor`.",
    monitor_notice="Check `journalctl -u railwatch-monitor`.",
    no_webhook="Add [[monitor.webhooks]] to the config of railwatch-monitor. `railwatch up` and `demo` "
    "use no webhooks: to get pages, set up the services as in docs/guides/set-up.md.",
    silent_agent="On the node, run `railwatch doctor --config /etc/railwatch/agent/railwatch.toml`.",
    agent_notice="On the node, check `journalctl -u railwatch-agent` and the free disk space.",
    agent_certificate=RENEW,
    stale_revocations="Copy ca/revoked.txt to the agent's config folder. "
    "If it is there already, upgrade the agent.",
    no_lldp="Run lldpd on the node, and turn on LLDP on its switches. "
    "If lldpcli is refused, restart the agent with its current unit, so that it joins lldpd's groups.",
    libraries={
        "torch": "Checks need PyTorch. Set agent.torch_python to the Python that training jobs use.",
        "pyverbs": f"Install python3-pyverbs, or set agent.verbs_python. {_WITHOUT_PYVERBS}",
    },
)
# The namespace and the release have the names that the guide gives them.
_FIND_POD = "Find the node's agent pod with `kubectl -n railwatch get pods -o wide`"
HELM = Advice(
    silent_monitor="Check the monitor's pod with `kubectl -n railwatch get pods`.",
    monitor_notice="Check `kubectl -n railwatch logs deploy/railwatch-monitor`.",
    no_webhook="Add monitor.config.monitor.webhooks to the chart's values, "
    "as in docs/guides/install-on-kubernetes.md.",
    silent_agent=f"{_FIND_POD}, and read its log.",
    agent_notice=f"{_FIND_POD}, and read its log. Also check the node's free disk space.",
    agent_certificate=f"{_FIND_POD}, and delete it. The next pod gets a new certificate.",
    stale_revocations="Run doctor again in 2 minutes. "
    "If this lasts, check that the node's kubelet can reach the API server.",
    no_lldp="An agent in a pod cannot use LLDP. Give the nodes topology labels instead.",
    libraries={
        "torch": "Checks need PyTorch. Build the image with `--build-arg PACKAGES='torch numpy'`.",
        "pyverbs": f"Add python3-pyverbs to the image. {_WITHOUT_PYVERBS}",
    },
)


def for_scheduler(scheduler: str) -> Advice:
    """The services do not say how they were installed. Under Kubernetes, it is nearly always by the chart."""
    return HELM if scheduler == KUBERNETES else SYSTEMD
