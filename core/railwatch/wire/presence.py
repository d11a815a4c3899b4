"""The presence message of a node (nodes/<node>/presence) or of the monitor."""

from enum import StrEnum

import msgspec

from railwatch.wire.decoding import Malformed


class PresenceState(StrEnum):
    ONLINE = "online"
    STOPPED = "stopped"
    LOST = "lost"


class Presence(msgspec.Struct):
    state: PresenceState
    # Random for each connection, so that a late will cannot end a newer one.
    connection_id: str
    simulated: bool = False

    def encode(self) -> bytes:
        return msgspec.json.encode(self)


def read_presence(payload: bytes) -> Presence:
    try:
        return msgspec.json.decode(payload, type=Presence)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Malformed(str(error)) from None
