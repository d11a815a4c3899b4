"""Chooses a port's GID. Its index differs from host to host."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable

NONE = "the port has no GID: give its interface an IP address, or correct agent.gid_index"


def best_gid(entries: Iterable[tuple[int, str, bool]]) -> tuple[int, str] | None:
    """From (index, GID, is RoCE v2): IPv4 first, then routable, then v2, then the lowest index."""
    scored = []
    for index, gid, is_v2 in entries:
        address = ipaddress.IPv6Address(gid)
        # An unused entry is all zeros, or just the link-local prefix.
        if int(address) & (2**64 - 1):
            rank = (address.ipv4_mapped is not None, not address.is_link_local, is_v2, -index)
            scored.append((rank, index, gid))
    return max(scored)[1:] if scored else None
