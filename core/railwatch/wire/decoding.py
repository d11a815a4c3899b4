"""Payloads from the broker, which anyone who can publish may have written."""

import math
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

_M = TypeVar("_M", bound=Message)


class Malformed(Exception):
    """A message to count and drop."""


def decode(message_type: type[_M], payload: bytes) -> _M:
    try:
        return message_type.FromString(payload)
    except (DecodeError, UnicodeDecodeError) as error:
        raise Malformed(str(error)) from None


def number(message: Message, field: str) -> float | None:
    """An optional field's value; None if it is unset or not finite."""
    if not message.HasField(field):
        return None
    value: float = getattr(message, field)
    return value if math.isfinite(value) else None
