"""Finds and reads the config file, and says what is wrong with it."""

import difflib
import functools
import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from railwatch.config.tables import (
    GRPC_PORT,
    MONITOR_PORT,
    AgentConfig,
    BrokerConfig,
    Config,
    FaultsConfig,
    KubernetesConfig,
    ModelConfig,
    MonitorConfig,
    ScheduleConfig,
    SiteCheckConfig,
    SlurmConfig,
    Table,
    TlsConfig,
    WebhookConfig,
)
from railwatch.errors import RailwatchError
from railwatch.faults.model import Action, Severity
from railwatch.faults.overrides import Override
from railwatch.files.disk import read_text
from railwatch.files.validation import key_and_cause
from railwatch.util import command_lines, hostlist
from railwatch.util.addresses import parse_broker, parse_host_port, require_url
from railwatch.util.names import require_check_names, require_modules, require_name, require_units
from railwatch.util.text import clean, quoted
from railwatch.util.units import MIB, parse_time_of_day

# tomllib's time and memory grow with the square of a key's parts.
_MAX_KEY_PARTS = 32
_KEY_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
# Our choice. The monitor also rests between sweeps that take longer than their period.
_MIN_FABRIC_POLL_S = 1.0
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_KEY_PART})[ \t]*+){{{_MAX_KEY_PARTS}}}")


# By msgspec's name for each type.
_TABLES: dict[str, type[Table]] = {
    "": Config,
    "broker": BrokerConfig,
    "tls": TlsConfig,
    "agent": AgentConfig,
    "agent.models": ModelConfig,
    "agent.site_checks": SiteCheckConfig,
    "faults": FaultsConfig,
    "monitor": MonitorConfig,
    "monitor.webhooks": WebhookConfig,
    "monitor.schedules": ScheduleConfig,
    "slurm": SlurmConfig,
    "kubernetes": KubernetesConfig,
}


class _KeyProblem(Exception):
    """A dotted key, and what is wrong with it."""


def load(path: Path | None, broker: str | None = None) -> Config:
    """Read the named file, or else $RAILWATCH_CONFIG, the user's file or /etc's. With none, the defaults."""
    path = path or find()
    config = parse(read_text(path, MIB), path) if path else Config()
    if broker is not None:
        try:
            parse_broker(broker)
        except RailwatchError as error:
            raise RailwatchError(f"--broker: {error}") from None
        config.broker.url = broker
    return config


def find() -> Path | None:
    """The file to read when `--config` names none."""
    if named := os.environ.get("RAILWATCH_CONFIG"):
        return Path(named)
    folders = (Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"), Path("/etc"))
    return next(filter(os.path.exists, (folder / "railwatch/railwatch.toml" for folder in folders)), None)


def parse(text: str, path: Path) -> Config:
    """Each error names the file, the line and the key. A relative path starts from the file's folder."""

    def relative_to_file(_: type, value: Any) -> Path:
        if not isinstance(value, str) or not value or "\0" in value:
            raise TypeError("expected a path in quotes")
        return path.absolute().parent / os.path.expanduser(value)

    if found := _DEEP_KEY.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise RailwatchError(f"{path}:{line}: a key has more than {_MAX_KEY_PARTS} dotted parts")
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        cause, _, place = str(error).rpartition(" (at ")
        found = re.match(r"line (\d+)", place)
        line = int(found[1]) if found else text.rstrip().count("\n") + 1
        hint = " (put text in straight double quotes)" if cause == "Invalid value" else ""
        if "\xa0" in text.split("\n")[line - 1]:
            hint = " (the line has a no-break space: replace it with a normal space)"
        raise RailwatchError(f"{path}:{line}: not valid TOML: {clean(cause)}{hint}") from None
    except ValueError:
        raise RailwatchError(f"{path}: not valid TOML: a number has too many digits") from None
    except RecursionError:
        raise RailwatchError(f"{path}: not valid TOML: nested too deeply") from None
    try:
        try:
            config = msgspec.convert(document, Config, dec_hook=relative_to_file)
        except msgspec.ValidationError as error:
            raise _explain(error) from None
        _check(config)
    except _KeyProblem as problem:
        key, cause = problem.args
        raise RailwatchError(f"{path}:{_line_of(key, text)}: {clean(key)}: {cause}") from None
    return config


def _choices(key: str) -> tuple[str, ...]:
    """The words that this key may be set to. Empty if it is not such a key."""
    table, _, name = key.rpartition(".")
    hint = get_type_hints(_TABLES[table]).get(name) if table in _TABLES else None
    return get_args(hint) if get_origin(hint) is Literal else ()


def _explain(error: msgspec.ValidationError) -> _KeyProblem:
    """Restate msgspec's error in TOML's terms, and suggest what an unknown key should have been."""
    cause, _, place = str(error).partition(" - at `$.")
    table = re.sub(r"\[[^]]*\]", "", place.rstrip("`"))
    unknown = re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL)
    if cause.startswith("Invalid enum value") and (choices := _choices(table)):
        value = cause.removeprefix("Invalid enum value ")
        return _KeyProblem(table, f"{clean(value)} is not one of {', '.join(choices)}")
    if not unknown:
        return _KeyProblem(table, key_and_cause(error, "a table")[1])
    key = unknown[1]
    known = _TABLES[table].__struct_fields__
    homes = [name for name, struct in _TABLES.items() if key in struct.__struct_fields__]
    if homes:
        hint = f"it belongs under [{homes[0]}]" if homes[0] else "it belongs above the first [table]"
    elif close := difflib.get_close_matches(key, known, 1):
        hint = f"did you mean {quoted(close[0])}?"
    else:
        hint = f"the valid keys are {', '.join(known)}"
    return _KeyProblem(f"{table}.{key}".lstrip("."), f"unknown key; {hint}")


def _check(config: Config) -> None:
    """The rules that types alone cannot state."""
    agent = config.agent
    broker = config.broker
    tls = config.tls
    monitor = config.monitor
    checks: dict[str, Callable[[], object]] = {
        "cluster": lambda: require_name(config.cluster, "cluster"),
        "nodes": lambda: hostlist.nodes(config.nodes),
        "broker.url": lambda: broker.address,
        "agent.node": lambda: agent.node is None or require_name(agent.node, "node"),
        "agent.ignored_accelerators": lambda: _check_pci(agent.ignored_accelerators),
        "agent.ignored_ports": lambda: _check_ignored_ports(agent),
        "agent.mounts": lambda: _check_mount_points(agent.mounts),
        "agent.required_services": lambda: require_units(agent.required_services),
        "agent.required_modules": lambda: require_modules(agent.required_modules),
        "agent.site_checks.name": lambda: require_check_names([each.name for each in agent.site_checks]),
        "agent.site_checks.command": lambda: _check_site_commands(agent.site_checks),
        "agent.listen": lambda: parse_host_port(agent.listen, GRPC_PORT),
        "agent.advertise": lambda: agent.advertise is None or parse_host_port(agent.advertise, GRPC_PORT),
        "agent.metrics": lambda: agent.metrics is None or parse_host_port(agent.metrics, 0),
        "monitor.listen": lambda: parse_host_port(monitor.listen, MONITOR_PORT),
        "monitor.advertise": lambda: monitor.advertise is None or parse_host_port(monitor.advertise, 0),
        "monitor.metrics": lambda: monitor.metrics is None or parse_host_port(monitor.metrics, 0),
        "monitor.heartbeat_url": lambda: monitor.heartbeat_url is None or require_url(monitor.heartbeat_url),
        "monitor.webhooks.url": lambda: [require_url(each.url) for each in monitor.webhooks],
        "monitor.schedules.nodes": lambda: [hostlist.nodes(each.nodes) for each in monitor.schedules],
        "monitor.schedules.at": lambda: [parse_time_of_day(each.at) for each in monitor.schedules if each.at],
    }
    for code, fields in config.faults.rules.items():
        checks[f"faults.rules.{code}"] = functools.partial(_check_override, code, fields, agent.site_checks)
    for key, check in checks.items():
        try:
            check()
        except RailwatchError as error:
            raise _KeyProblem(key, str(error)) from None
    for name, table in (("slurm", config.slurm), ("kubernetes", config.kubernetes)):
        for key, needed in (("drain", "enabled"), ("undrain", "drain")):
            if getattr(table, key) and not getattr(table, needed):
                raise _KeyProblem(f"{name}.{key}", f"this setting also needs {name}.{needed} = true")
    if config.slurm.enabled and config.kubernetes.enabled:
        raise _KeyProblem("kubernetes.enabled", "slurm.enabled is also true, and a cluster has one scheduler")
    if 0 < monitor.fabric_poll_s < _MIN_FABRIC_POLL_S:
        cause = f"must be 0 (off) or at least {_MIN_FABRIC_POLL_S:g}: each sweep queries every switch port"
        raise _KeyProblem("monitor.fabric_poll_s", cause)
    if any(each.at and each.every_h % 24 for each in monitor.schedules):
        raise _KeyProblem("monitor.schedules.every_h", "must be a multiple of 24 when `at` is set")
    if broker.password is not None and broker.password_file:
        raise _KeyProblem("broker.password", "set either password or password_file, not both")
    if (broker.password is not None or broker.password_file) and not broker.username:
        raise _KeyProblem("broker.username", "missing: a password needs a username")
    missing = [key for key in ("ca", "cert", "key") if not getattr(tls, key)]
    if (tls.cert or tls.key) and missing:
        raise _KeyProblem(f"tls.{missing[0]}", "missing: a certificate needs all of ca, cert and key")


def _check_pci(entries: list[str]) -> None:
    for entry in entries:
        if not re.fullmatch(
            r"(?i)[0-9a-f]{4}(:[0-9a-f]{4})?|[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]", entry
        ):
            raise RailwatchError(
                f"{quoted(entry)} is not a PCI vendor, id or address, such as 1da3, 1da3:1020 or 0000:33:00.0"
            )


def _check_ignored_ports(agent: AgentConfig) -> None:
    for name in agent.ignored_ports:
        if name in agent.rails:
            raise RailwatchError(f"{name} is also in agent.rails; a rail cannot be ignored")


def _check_mount_points(points: list[str]) -> None:
    for point in points:
        if not point.startswith("/") or "\0" in point:
            raise RailwatchError(f"{quoted(point)} is not a mount point's full path, such as /scratch")


def _check_site_commands(checks: list[SiteCheckConfig]) -> None:
    for check in checks:
        try:
            command_lines.words(check.command)
        except RailwatchError as error:
            raise RailwatchError(f"in the check {quoted(check.name)}, {error}") from None


def _check_override(code: str, fields: object, site_checks: list[SiteCheckConfig]) -> None:
    # Imported here, so that a config without overrides does not load every rule.
    from railwatch.devices import catalog
    from railwatch.devices.host.site_checks import PREFIX

    # The monitor's config has no checks, but may have their rules.
    site_codes = [PREFIX + each.name for each in site_checks]
    if site_codes and code.startswith(PREFIX) and code not in site_codes:
        raise RailwatchError(f"no site check has this code; the codes are {', '.join(site_codes)}")
    try:
        catalog.check_override(code, msgspec.convert(fields, Override))
    except msgspec.ValidationError as error:
        name, cause = key_and_cause(error, "a table")
        hints = {"severity": f"use {', '.join(Severity)}", "action": f"use {', '.join(Action)}"}
        hints[""] = f"a rule is a table of {', '.join(Override.__struct_fields__)}"
        raise RailwatchError(
            "; ".join(filter(None, (f"{name}: {cause}".lstrip(": "), hints.get(name))))
        ) from None


def _line_of(key: str, text: str) -> int:
    """Where a key is set, or else where its table starts. tomllib keeps no positions."""
    table = ""
    fallback = 1
    for number, line in enumerate(text.replace('"', "").split("\n"), 1):
        if heading := re.match(r"\s*\[+\s*([\w.-]+)", line):
            # The length is limited because the table's name is copied for each line below it.
            table = heading[1][:200]
            name = table
        else:
            name = f"{table}.{line.partition('=')[0].strip()}".lstrip(".")
        if name == key:
            return number
        if key.startswith(f"{name}."):
            fallback = number
    return fallback
