"""Topic names. docs/mqtt.md is the contract."""

from railwatch.faults.model import Severity

HEARTBEAT_S = 5.0
# Three missed heartbeats.
SILENT_AFTER_S = 15.0
RUN_REFRESH_S = 1.0
# Under runs/, an id with this prefix is not a run. It is `railwatch doctor`'s test of the broker.
BROKER_TEST = "_doctor-"


def monitor_silent_after_s(has_reported: bool) -> float:
    """When to count the monitor as down. It reports twice a second, so its first heartbeat comes quickly."""
    return SILENT_AFTER_S if has_reported else 3.0


class Topics:
    """The topics of one cluster."""

    def __init__(self, cluster: str) -> None:
        self.root = f"railwatch/v1/{cluster}/"
        self.roster = f"{self.root}roster"
        self.topology = f"{self.root}topology"
        self.fabric = f"{self.root}fabric"
        self.monitor = f"{self.root}monitor"
        self.standing = f"{self.root}standing"
        self.incidents = f"{self.root}incidents"

    def node(self, node: str, leaf: str) -> str:
        return f"{self.root}nodes/{node}/{leaf}"

    def alert(self, severity: Severity, node: str) -> str:
        return f"{self.root}alerts/{severity}/{node}"

    def finding(self, identity: str) -> str:
        return f"{self.root}findings/{identity}"

    def job(self, identity: str) -> str:
        return f"{self.root}jobs/{identity}"

    def run(self, identity: str) -> str:
        return f"{self.root}runs/{identity}"

    def levels(self, topic: str) -> list[str]:
        """The levels below the cluster; none for a topic that is not this cluster's."""
        return topic[len(self.root) :].split("/") if topic.startswith(self.root) else []
