"""Binds a traffic plan to real nodes and rails, which gives the tasks of one round."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from railwatch.errors import RailwatchError
from railwatch.traffic.translate import FollowerPart, TrafficPlan
from railwatch.v1 import node_pb2, traffic_pb2
from railwatch.v1 import probe_pb2 as pb

# By node, the tasks that run together.
Round = dict[str, list[pb.Task]]


def bind(plan: TrafficPlan, node_of: Mapping[int, str], rails: Sequence[int], first_id: int = 0) -> Round:
    """`node_of` gives each follower's node. Each rail runs the whole plan."""
    parts = [part for part in plan.parts if any(pair.sends or pair.serves for pair in part.pairs)]
    places = list(itertools.product(rails, parts))
    ids = {
        (rail, part.task.pattern, part.task.follower): n for n, (rail, part) in enumerate(places, first_id)
    }
    round_: Round = defaultdict(list)
    for identity, (rail, part) in enumerate(places, first_id):
        task = pb.Task(id=identity, probe=_probe(part), rdma=part.task)
        task.rdma.rail = rail
        for pair in part.pairs:
            if pair.sends or pair.serves:
                task.rdma.queue_pairs.add(
                    id=pair.id,
                    peer=node_of[pair.peer],
                    initiator=pair.sends,
                    target=pair.serves,
                    peer_task=ids[rail, part.task.pattern, pair.peer],
                )
        round_[node_of[part.task.follower]].append(task)
    return dict(round_)


def _probe(part: FollowerPart) -> pb.Probe.ValueType:
    operations = {*part.task.incoming, *(work.operation for work in part.task.work)}
    if part.kind == "bandwidth" and operations == {traffic_pb2.OPERATION_WRITE}:
        return pb.PROBE_RDMA_WRITE_BANDWIDTH
    return pb.PROBE_RDMA_PING_PONG if part.kind == "ping-pong" else pb.PROBE_RDMA_TRAFFIC


def common_rails(inventories: Mapping[str, node_pb2.Inventory], wanted: Sequence[int]) -> list[int]:
    """The `wanted` rails, which every node must have. If none is wanted, all rails that the nodes share."""
    layers = {
        name: {
            device.rail: device.info.get("link_layer")
            for device in inventory.devices
            if device.HasField("rail")
        }
        for name, inventory in inventories.items()
    }
    for name, own in layers.items():
        if not own:
            raise RailwatchError(f"{name} has no RDMA port in use")
        if missing := [rail for rail in wanted if rail not in own]:
            raise RailwatchError(
                f"{name} has no rail {missing[0]}: its rails are {', '.join(map(str, sorted(own)))}"
            )
    rails = list(wanted) or sorted(set.intersection(*map(set, layers.values())))
    if not rails:
        raise RailwatchError("the nodes have no rail in common")
    for rail in rails:
        kinds = {own[rail]: name for name, own in layers.items()}
        if len(kinds) > 1:
            listed = " and ".join(f"{layer} on {node}" for layer, node in kinds.items())
            raise RailwatchError(f"rail {rail} has different link layers: {listed}")
    return rails


def peers_of(round_: Round, endpoints: Mapping[str, Sequence[pb.Endpoint]]) -> dict[str, list[pb.Endpoint]]:
    """By node, the peers' addresses that each task needs. `endpoints` has each task's own addresses."""
    own = {endpoint.task_id: endpoint for listed in endpoints.values() for endpoint in listed}
    addresses = {(task, pair.id): pair for task, endpoint in own.items() for pair in endpoint.queue_pairs}
    ranks = (task for tasks in round_.values() for task in tasks if task.HasField("collective"))
    rendezvous = {
        task.collective.group: own[task.id].rendezvous for task in ranks if task.collective.rank == 0
    }

    def peers(task: pb.Task) -> pb.Endpoint:
        pairs = task.rdma.queue_pairs
        if task.HasField("collective"):
            return pb.Endpoint(task_id=task.id, rendezvous=rendezvous[task.collective.group])
        if task.probe == pb.PROBE_TRAINING:
            return pb.Endpoint(task_id=task.id, rendezvous=own[task.id - task.program.index].rendezvous)
        if task.rdma.perftest:
            server = pairs[0].peer_task if leads(task.rdma) else task.id
            return pb.Endpoint(task_id=task.id, rendezvous=own[server].rendezvous)
        return pb.Endpoint(
            task_id=task.id, queue_pairs=[addresses[pair.peer_task, pair.id] for pair in pairs]
        )

    return {node: [peers(task) for task in tasks] for node, tasks in round_.items()}


def leads(task: traffic_pb2.RdmaTask) -> bool:
    """Whether the task initiates and measures traffic. Other tasks only respond."""
    return task.ping_pong.serves if task.HasField("ping_pong") else bool(task.work)


def messages_per_s(task: traffic_pb2.RdmaTask) -> float:
    """The offered load of an open loop."""
    pace = task.pace
    turns = task.pace.turns
    return task.batch * (turns.degree / turns.sources if turns.sources else pace.burst) / pace.gap_s


def renumber(round_: Round, first_id: int) -> int:
    """Shifts task ids, so that viewers can tell rounds apart. Returns the next free id."""
    tasks = [task for own in round_.values() for task in own]
    for task in tasks:
        task.id += first_id
        if task.HasField("collective"):
            task.collective.group += first_id
        for pair in task.rdma.queue_pairs:
            pair.peer_task += first_id
    return max((task.id + 1 for task in tasks), default=first_id)
