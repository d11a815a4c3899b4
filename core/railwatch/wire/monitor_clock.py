"""The monitor's wall clock, as its heartbeat gives it."""

import msgspec


class _Heartbeat(msgspec.Struct):
    unix_s: float


def read_monitor_unix_s(payload: bytes) -> float | None:
    """None if the heartbeat does not say, as an older monitor's does not."""
    try:
        return msgspec.json.decode(payload, type=_Heartbeat).unix_s
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
