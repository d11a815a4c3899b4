"""Finds a partition in a port's table of P_Keys."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from railwatch_agent.workers import channel
else:
    import channel

_ADAPTERS = Path("/sys/class/infiniband")
_FULL_MEMBER = 0x8000


def index_of(device: dict[str, str], pkey: int) -> int:
    """Full membership is preferred. With no P_Key, and on RoCE, which has no partitions, it is 0."""
    if not pkey or device.get("link_layer") == "Ethernet":
        return 0
    folder = _ADAPTERS / device["verbs_device"] / "ports" / device["port"] / "pkeys"
    port = f"{device['verbs_device']} port {device['port']}"
    try:
        entries = sorted((int(path.name), int(path.read_text(), 16)) for path in folder.iterdir())
    except (OSError, ValueError) as error:
        raise channel.Unavailable(f"cannot read the P_Keys of {port}: {error}") from None
    # An unused entry has no partition number.
    indexes = {key: index for index, key in reversed(entries) if key & ~_FULL_MEMBER}
    for key in (pkey | _FULL_MEMBER, pkey & ~_FULL_MEMBER):
        if key in indexes:
            return indexes[key]
    known = ", ".join(f"{key:#06x}" for key in sorted(indexes)) or "none"
    raise channel.Unavailable(f"{port} does not have the P_Key {pkey:#06x}. Its P_Keys: {known}")
