"""What the chart tells the authority about the release."""

from pathlib import Path

import msgspec

from railwatch.errors import RailwatchError
from railwatch.files.disk import read_text
from railwatch.util.names import require_name


class Settings(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    cluster: str
    namespace: str
    # The ConfigMap through which pods get the CA's certificate and the revocations.
    trust_config_map: str
    audience: str
    agent_account: str
    # Empty if the site has its own broker.
    broker_account: str
    broker_hosts: list[str]
    # As the monitor reaches the broker.
    broker_url: str
    # As people reach the two from outside the cluster.
    outside_broker_url: str
    outside_monitor: str


def load(path: Path) -> Settings:
    try:
        settings = msgspec.json.decode(read_text(path), type=Settings)
    except msgspec.DecodeError as error:
        raise RailwatchError(f"{path}: not the settings that this version's chart writes: {error}") from None
    require_name(settings.cluster, "cluster")
    return settings
