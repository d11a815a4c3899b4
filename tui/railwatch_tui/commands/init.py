"""`railwatch init`: writes a folder of certificates and config for each role and each node."""

import importlib.resources
import re
from pathlib import Path

import tomli_w

from railwatch import config
from railwatch.config import AgentConfig, BrokerConfig, Config, MonitorConfig, SlurmConfig, TlsConfig
from railwatch.errors import RailwatchError
from railwatch.files.disk import read_text, write_private
from railwatch.identity import holders, mosquitto
from railwatch.identity.certificates import Authority
from railwatch.runtime.daemon import own_state_dir
from railwatch.topology.formats import detect
from railwatch.util import hostlist, names
from railwatch.util.addresses import BrokerAddress, parse_host_port
from railwatch.util.text import counted
from railwatch.wire.topics import Topics
from railwatch_tui.commands import output
from railwatch_tui.setup import revocations
from railwatch_tui.setup.toml import config_toml
from railwatch_tui.text.table import table

_TLS = TlsConfig(ca=Path("ca.crt"), cert=Path("tls.crt"), key=Path("tls.key"))
# Our choice. A sweep of 60 switches takes about 3 s (guilbaults/infiniband-exporter).
_FABRIC_POLL_S = 60
_CONFIG = "railwatch.toml"
_NODE_UNITS = ("railwatch-agent.service", "railwatch-stacks.socket", "railwatch-stacks@.service")
# Not part of the unit, since systemd fails a unit whose group does not exist.
_ASCEND_DROP_IN = """\
# Only for Ascend nodes: copy this file to /etc/systemd/system/railwatch-agent.service.d/.
# The NPUs' device files belong to the driver's group, which is UserGroup in /etc/ascend_install.info.
[Service]
SupplementaryGroups=HwHiAiUser
"""


def run(given: Config, cluster: str | None, nodes: str, broker_host: str, folder: Path, slurm: bool) -> int:
    members = hostlist.nodes(nodes)
    if not members:
        raise RailwatchError("--nodes is empty: give a hostlist such as 'node[1-8]'")
    if names.MONITOR_HOST in members:
        raise RailwatchError(
            f"--nodes: {names.MONITOR_HOST} is reserved for the monitor, and cannot be a node"
        )
    try:
        broker = BrokerAddress(parse_host_port(broker_host, 8883), tls=True)
    except RailwatchError as error:
        raise RailwatchError(f"--broker-host: {error}") from None
    if given.topology:
        detect.load(given.topology)
    cluster = names.require_name(given.cluster if cluster is None else cluster, "cluster")
    try:
        _require_same_cluster(folder, cluster, broker)
        _require_same_authority(folder)
        with own_state_dir(folder / "ca", "railwatch"):
            added = _write(folder, cluster, members, broker, given.topology, slurm)
    except OSError as error:
        raise RailwatchError(f"{error.filename}: cannot write: {error.strerror}") from None
    output.say(
        f"{folder}: cluster '{cluster}' on {broker}, with {counted(added, 'new node')}.",
        "",
        *table(
            [
                ("  Copy", "to", "on"),
                ("  broker/", f"{mosquitto.INSTALLED_AT}/", broker.at.host),
                ("  monitor/", "/etc/railwatch/monitor/", "the host that runs the monitor"),
                ("  nodes/NAME/", "/etc/railwatch/agent/", "each node"),
                (
                    "  operator/",
                    "~/.config/railwatch/",
                    "operators' machines (can run checks and clear faults)",
                ),
                ("  viewer/", "~/.config/railwatch/", "other users' machines (read-only)"),
            ]
        ),
        "",
        "Keep ca/ private, and back it up: you need it to add nodes and to renew or revoke certificates.",
        "The next steps are in docs/guides/set-up.md.",
    )
    return 0


def add_operators(folder: Path, persons: list[str]) -> None:
    """Gives each person a folder in an existing cluster's. No other certificate is issued or renewed."""
    shared = folder / "operator" / _CONFIG
    if not (shared.exists() and (folder / "ca/ca.crt").exists()):
        raise RailwatchError(
            f"{folder} has no cluster: set --dir to the folder that `railwatch init` wrote, "
            "or give --nodes and --broker-host to create one"
        )
    settings = config.load(shared)
    try:
        _require_same_authority(folder)
        # Check these before changing anything: without them, the broker would never learn of the person.
        for needed in ("acl", "mosquitto.conf"):
            read_text(folder / "broker" / needed)
        with own_state_dir(folder / "ca", "railwatch"):
            authority = Authority(folder / "ca", settings.cluster)
            own = Config(cluster=settings.cluster, broker=BrokerConfig(url=settings.broker.url), tls=_TLS)
            outcomes = [_add_operator(folder, authority, person, own) for person in dict.fromkeys(persons)]
            revocations.publish(folder, authority, Topics(settings.cluster))
    except OSError as error:
        raise RailwatchError(f"{error.filename}: cannot write: {error.strerror}") from None
    output.say(
        *outcomes,
        "",
        "1. Give each person only their own folder, to copy to ~/.config/railwatch/.",
        f"2. Copy {folder / 'broker/acl'} to {settings.broker.address.at.host}, and run this there.",
        "   Until then, the broker gives a new operator no messages.",
        f"     cp acl {mosquitto.INSTALLED_AT}/acl",
        "     systemctl reload mosquitto",
    )


def _add_operator(folder: Path, authority: Authority, person: str, own: Config) -> str:
    home = folder / holders.PERSONS / person
    home.parent.mkdir(mode=0o700, exist_ok=True)
    home.mkdir(mode=0o700, exist_ok=True)
    subject = names.subject_of_person(person)
    had_one = authority.is_current(home, subject)
    _write_once(home / _CONFIG, config_toml(own, absolute=False))
    authority.issue(home, subject, None)
    if not had_one:
        return f"{home}: a new key and certificate for {person}."
    if home / "tls.crt" in authority.renewed:
        return f"{home}: renewed the certificate of {person}."
    return f"{home}: {person} already has a certificate."


def _require_same_cluster(folder: Path, cluster: str, broker: BrokerAddress) -> None:
    path = folder / "operator" / _CONFIG
    if path.exists():
        before = config.parse(read_text(path), path)
        if (before.cluster, before.broker.address) != (cluster, broker):
            raise RailwatchError(
                f"{folder} is for the cluster '{before.cluster}' on {before.broker.address.at}: "
                "give the same --cluster and --broker-host, or another --dir"
            )


def _require_same_authority(folder: Path) -> None:
    """A second CA must not be created by mistake: no deployed host would accept its certificates."""
    own = folder / "ca/ca.crt"
    for path in revocations.in_homes(folder, "ca.crt"):
        if not own.exists() or read_text(path) != read_text(own):
            raise RailwatchError(
                f"{own.parent} is missing, or is not the CA of {path}: restore the original ca/ from a backup"
            )


def _write(
    folder: Path, cluster: str, members: list[str], broker: BrokerAddress, topology: Path | None, slurm: bool
) -> int:
    """Write or update every folder. Returns the number of new nodes."""

    def private(*parts: str) -> Path:
        path = folder.joinpath(*parts)
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path

    def role(home: Path, subject: str, serves_as: str | None = None, **settings: object) -> bool:
        own = Config(cluster=cluster, broker=BrokerConfig(url=str(broker)), tls=_TLS, **settings)  # type: ignore[arg-type]
        _write_once(home / _CONFIG, config_toml(own, absolute=False))
        return authority.issue(home, subject, serves_as)

    slurm_config = SlurmConfig(enabled=slurm)
    authority = Authority(private("ca"), cluster)
    authority.issue(private("broker"), names.BROKER, broker.at.host)
    _write_once(folder / "broker/mosquitto.conf", mosquitto.config(broker.at.port))
    _write_once(folder / "broker/acl", mosquitto.acl(Topics(cluster)))
    role(private("operator"), names.OPERATOR)
    for person in sorted(authority.persons()):
        home = folder / holders.PERSONS / person
        subject = names.subject_of_person(person)
        # Only --operator gives a revoked person a new key.
        if authority.is_current(home, subject):
            authority.issue(home, subject, None)
    role(private("viewer"), names.VIEWER)
    role(
        private("monitor"),
        names.MONITOR,
        names.MONITOR_HOST,
        monitor=MonitorConfig(metrics=f"127.0.0.1:{config.METRICS_PORT}", fabric_poll_s=_FABRIC_POLL_S),
        slurm=slurm_config,
        nodes=hostlist.compress(members),
        topology=topology and topology.absolute(),
    )
    _update_monitor(folder / "monitor" / _CONFIG, members, topology)
    if slurm and not config.load(folder / "monitor" / _CONFIG).slurm.enabled:
        output.say(
            "--slurm does not change an existing config. "
            f"Add `enabled = true` under [slurm] in {folder / 'monitor' / _CONFIG}."
        )
    write_private(folder / "monitor/railwatch-monitor.service", _unit("railwatch-monitor.service"))
    added = 0
    units = {name: _unit(name) for name in _NODE_UNITS}
    scripts = importlib.resources.files("railwatch_slurm")
    hooks = {
        name: scripts.joinpath(name).read_text() for name in ("prolog.sh", "epilog.sh", "health-check.sh")
    }
    # After a restart, the broker should get about a thousand TLS handshakes a second at most. Our choice.
    spread_s = min(config.MAX_RECONNECT_DELAY_S, max(config.RECONNECT_SPREAD_S, len(members) // 1000))
    for node in members:
        home = private("nodes", node)
        added += role(
            home, node, node, agent=AgentConfig(node=node, reconnect_spread_s=spread_s), slurm=slurm_config
        )
        for name, text in units.items():
            write_private(home / name, text)
        _write_once(home / "ascend.conf", _ASCEND_DROP_IN)
        for name, text in hooks.items():
            write_private(home / name, text)
            (home / name).chmod(0o700)
    revocations.publish(folder, authority, Topics(cluster))
    for home in authority.reissued:
        output.say(
            f"{home} was revoked, and has a new key and certificate. "
            "Copy the folder to its host, and restart the service that uses it."
        )
    if authority.renewed:
        output.say(
            f"Renewed {counted(len(authority.renewed), 'certificate')}. "
            "Copy each to its host, and restart the service that uses it:"
        )
        output.say(*(f"  {path}" for path in authority.renewed))
    return added


def _update_monitor(path: Path, members: list[str], topology: Path | None) -> None:
    """Rewrite only the monitor's `nodes` and `topology` lines, and keep the site's other edits."""
    text = read_text(path)
    before = config.parse(text, path)
    wanted = {"nodes": hostlist.compress(list(dict.fromkeys([*hostlist.nodes(before.nodes), *members])))}
    if topology:
        wanted["topology"] = str(topology.absolute())
    for key, value in wanted.items():
        if str(getattr(before, key)) != value:
            text = tomli_w.dumps({key: value}) + re.sub(rf"(?m)^{key} *=.*\n", "", text, count=1)
    if text != read_text(path):
        config.parse(text, path)
        path.write_text(text)
        output.say(f"{path} has changed: copy it to the monitor's host again, and restart the monitor.")


def _write_once(path: Path, text: str) -> None:
    """An existing file is kept, since the site may have edited it."""
    if not path.exists():
        write_private(path, text)


def _unit(name: str) -> str:
    return importlib.resources.files("railwatch_systemd").joinpath(name).read_text()
