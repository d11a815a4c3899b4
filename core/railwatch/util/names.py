"""Names of nodes and clusters. They become topic levels, file names and certificate subjects."""

import functools
import re
import socket
import zlib
from collections import Counter
from fnmatch import fnmatchcase

from railwatch.errors import RailwatchError
from railwatch.util.text import quoted

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")

# The certificate subjects of the roles. A node's name cannot contain a colon, so no node can pass for a role.
OPERATOR = "role:operator"
MONITOR = "role:monitor"
VIEWER = "role:viewer"
BROKER = "role:broker"
# It starts with a letter, so that it cannot be taken for the number that follows a revocation. With its role
# and that number, it fits in a subject's 64 bytes.
_PERSON = re.compile(r"[A-Za-z][A-Za-z0-9._-]{0,31}")
# The host name in the monitor's certificate, wherever it runs.
MONITOR_HOST = "railwatch-monitor.invalid"
# In place of a node's name, for a fault of a switch or a link.
FLEET = "_fleet"
# It ends a fault code of up to 64 characters. With no dot, that code is a plain key in TOML.
SITE_CHECK_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}"
# The characters before the checksum in `namespaced_id`.
KEPT_OF_A_LONG_ID = 55
# No pattern, and no template without its instance: systemctl would not show one unit for either.
_UNIT = r"\w[\w:.\\-]{0,120}(@[\w:\\-][\w:.\\-]{0,120})?"
_MODULE = r"\w[\w-]{0,54}(\.ko)?"


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def require_name(text: str, what: str) -> str:
    if not is_name(text):
        raise RailwatchError(
            f"{quoted(text)} is not a valid {what} name: use up to 64 letters, digits, '.', '_' and '-', "
            "and start with a letter or digit"
        )
    return text


def namespaced_id(namespace: str, name: str) -> str:
    """The id of a Kubernetes job or pod, such as team-a.llama. A namespace has no dot, so it is unambiguous.

    One that is too long for a name, or has other characters, ends in a checksum of the whole.
    """
    whole = f"{namespace}.{name}"
    if is_name(whole):
        return whole
    return f"{re.sub(r'[^A-Za-z0-9._-]', '-', whole[:KEPT_OF_A_LONG_ID])}-{zlib.crc32(whole.encode()):08x}"


def typed_job_id(text: str) -> str:
    """A job's id, which may have been typed as NAMESPACE/NAME."""
    return namespaced_id(*text.split("/")) if re.fullmatch(r"[a-z0-9-]+/[a-z0-9][\w.-]*", text) else text


@functools.lru_cache(1024)
def fits_any(name: str, *patterns: str) -> bool:
    """Whether it fits one of these shell patterns. Cached, since every pod names the same few resources."""
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def place_name(node: str, device: str | None) -> str:
    """Such as node4/gpu1, or node4:/home for a mount point. Either part may be empty."""
    if not device or node in ("", FLEET):
        return device or node
    return f"{node}:{device}" if device.startswith("/") else f"{node}/{device}"


def role_of(subject: str) -> str:
    """A certificate's role, or its node's name. A person's role is the operator's."""
    return OPERATOR if person_of(subject) else _holder_of(subject)


def person_of(subject: str) -> str | None:
    """The name in one person's certificate. None for any other certificate."""
    role, _, name = _holder_of(subject).rpartition(":")
    return name if role == OPERATOR and _PERSON.fullmatch(name) else None


def subject_of_person(name: str) -> str:
    if not _PERSON.fullmatch(name):
        raise RailwatchError(
            f"{quoted(name)} is not a valid name for an operator: use up to 32 letters, digits, '.', '_' and "
            "'-', and start with a letter"
        )
    return f"{OPERATOR}:{name}"


def _holder_of(subject: str) -> str:
    """A subject without the number that it gets after a revocation."""
    return re.sub(r":[0-9]+\Z", "", subject)


def this_host() -> str:
    """The short host name, which is also Slurm's default name for a node."""
    return socket.gethostname().partition(".")[0]


def short_host(name: str) -> str:
    return name.partition(".")[0].lower()


def is_same_host(one: str, other: str) -> bool:
    """Case does not matter, and a short name stands for that name in any domain."""
    if "." in one and "." in other:
        return one.lower() == other.lower()
    return short_host(one) == short_host(other)


def without_digits(name: str) -> str:
    """Nodes are similar if their names are the same without digits."""
    return re.sub(r"[0-9]+", "", name)


@functools.lru_cache(1 << 15)
def natural(name: str) -> tuple[str | int, ...]:
    """A sort key that puts node2 before node10."""
    return tuple(int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name)))


def require_units(names: list[str]) -> None:
    _require_all(names, _UNIT, "a systemd unit")


def require_modules(names: list[str]) -> None:
    _require_all(names, _MODULE, "a kernel module")


def require_check_names(names: list[str]) -> None:
    _require_all(names, SITE_CHECK_NAME, "a check: use up to 48 letters, digits, - and _, as in gpu-clocks")
    for name, count in Counter(names).items():
        if count > 1:
            raise RailwatchError(f"{count} checks are named {quoted(name)}")


def _require_all(names: list[str], pattern: str, what: str) -> None:
    for name in names:
        if not re.fullmatch(pattern, name, re.ASCII):
            raise RailwatchError(f"{quoted(name)} is not the name of {what}")
