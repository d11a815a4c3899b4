"""Why a test failed: the text for the report, and the kind of failure, which decides the verdict."""

from enum import Enum, auto
from typing import NamedTuple

from railwatch.v1 import probe_pb2 as pb
from railwatch.wire import meanings


class FailureKind(Enum):
    WRONG_DATA = auto()
    # NCCL fell back from RDMA.
    SOCKETS = auto()
    OTHER = auto()


class Failure(NamedTuple):
    text: str
    kind: FailureKind = FailureKind.OTHER


def failure_of(measurement: pb.Measurement, place: str) -> Failure:
    """Of a measurement that has an error."""
    text = f"{place}: {measurement.error}"
    if meanings.has_wrong_data(measurement):
        return Failure(text, FailureKind.WRONG_DATA)
    if measurement.collective.on_sockets:
        return Failure(text, FailureKind.SOCKETS)
    return Failure(text)
