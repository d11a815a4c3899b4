"""What the simulated workers of one test have in common."""

from collections.abc import Collection

from bench.simulator.cluster import Cluster, Node
from bench.simulator.hardware import port_id
from railwatch.v1 import probe_pb2 as pb

Placed = tuple[Node, pb.Task]
DIED = "the worker exited with status -11"
# How long after its start a worker dies, if it does.
DIES_AFTER_S = 0.3
# How long the leader waits for other workers, once one has failed.
AFTER_FAILURE_S = 2.0


class Work:
    """Tasks of one kind that have started."""

    def __init__(self, cluster: Cluster, start_s: float, dying: Collection[int]) -> None:
        self._cluster = cluster
        self._start_s = start_s
        # The ids of the tasks whose workers die.
        self._dying = dying
        self.end_s = start_s
        # The errors that come before the end, each with its time.
        self.failures: list[tuple[float, pb.Measurement]] = []

    def results(self, stopped_s: float) -> list[pb.Measurement]:
        """The rest of the measurements, if the leader ends the test at this time."""
        raise NotImplementedError

    def _fail(self, at_s: float, measurement: pb.Measurement) -> None:
        self.failures.append((at_s, measurement))
        self.end_s = max(self.end_s, at_s)


def failure(placed: Placed, error: str, source: pb.ErrorSource.ValueType) -> pb.Measurement:
    node, task = placed
    measurement = pb.Measurement(
        task_id=task.id, probe=task.probe, node=node.name, simulated=True, error=error, error_source=source
    )
    if task.HasField("rdma"):
        measurement.device = port_id(task.rdma.rail)
        measurement.peer = task.rdma.queue_pairs[0].peer
    else:
        measurement.device = task.device.device or task.collective.device
        measurement.group = task.collective.group
    return measurement
