"""The environment variables that make NCCL run a collective task as it was asked."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from railwatch_agent.workers import channel, pkeys
else:
    import channel
    import pkeys


def variables(spec: dict[str, Any], rails: list[dict[str, str]]) -> dict[str, str]:
    """What the task does not set is left to the node's own environment."""
    found = {}
    if spec["network_only"]:
        found["NCCL_MNNVL_ENABLE"] = "0"
    if spec["traffic_class"]:
        found["NCCL_IB_TC"] = str(spec["traffic_class"])
    if spec["pkey"] and rails:
        # NCCL takes an index into a port's table, and the same one for every port.
        indexes = {pkeys.index_of(rail, spec["pkey"]) for rail in rails}
        if len(indexes) > 1:
            raise channel.Unavailable(
                f"NCCL cannot use the P_Key {spec['pkey']:#06x}: its index differs between the node's rails"
            )
        found["NCCL_IB_PKEY"] = str(indexes.pop())
    return found


def log_variables(path: str) -> dict[str, str]:
    """Only NCCL's log says which network it chose, and whether that reaches the GPU's memory directly."""
    return {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET", "NCCL_DEBUG_FILE": path}
