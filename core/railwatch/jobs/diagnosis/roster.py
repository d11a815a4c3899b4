"""Which rank is which process on which host, pieced together from the lines that happen to say."""

from collections import defaultdict

from railwatch.jobs.diagnosis.origins import Origin


class Roster:
    """Every answer is None unless the log proves it."""

    def __init__(self) -> None:
        self._ranks: set[int] = set()
        self._hosts: dict[int, str] = {}
        self._devices: dict[int, int] = {}
        self._ranks_by_pid: dict[int, dict[str | None, int]] = defaultdict(dict)
        # torchrun gives each node a run of ranks, and every node as many.
        self._hosts_by_first_rank: dict[int, str | None] = {}
        self._ranks_on_a_node = 0
        self._hosts_by_task: dict[int, str] = {}
        self._ranks_by_task: dict[int, set[int]] = defaultdict(set)
        self._hosts_by_address: dict[str, str] = {}
        # The members of the largest NCCL communicator, which is the world unless the job has more ranks.
        self._members: dict[int, Origin] = {}
        self._communicator_size = 0
        self._has_twin_communicators = False
        # `complete` works these out.
        self._tasks_are_ranks = False
        self._first_ranks: dict[str | None, list[int]] = defaultdict(list)
        self._tasks_by_rank: dict[int, int] = {}
        # The job has at least this many ranks.
        self.least_size = 0

    def add(self, process: Origin) -> None:
        if process.task is not None and process.host:
            self._hosts_by_task[process.task] = process.host
        if process.local is not None:
            self._ranks_on_a_node = max(self._ranks_on_a_node, process.local + 1)
        rank = process.rank
        if rank is None:
            return
        self._ranks.add(rank)
        if process.host:
            self._hosts[rank] = process.host
        if process.device is not None:
            self._devices[rank] = process.device
        if process.pid is not None:
            self._ranks_by_pid[process.pid][process.host] = rank
        if process.task is not None:
            self._ranks_by_task[process.task].add(rank)
        if process.local is not None and process.local <= rank:
            first = rank - process.local
            self._hosts_by_first_rank[first] = process.host or self._hosts_by_first_rank.get(first)

    def add_address(self, address: str, host: str) -> None:
        self._hosts_by_address[address] = host

    def add_member(self, process: Origin, member: int, size: int) -> None:
        if size > self._communicator_size:
            self._members = {}
            self._communicator_size = size
            self._has_twin_communicators = False
        if size == self._communicator_size:
            known = self._members.setdefault(member, process)
            self._has_twin_communicators |= (known.host, known.pid) != (process.host, process.pid)

    def complete(self) -> None:
        """Call once all lines have been read, and before any question."""
        for first, host in self._hosts_by_first_rank.items():
            self._first_ranks[host].append(first)
        by_task = self._ranks_by_task
        self._tasks_by_rank = {rank: task for task, ranks in by_task.items() for rank in ranks}
        # A task is a rank only if no task is seen to run another rank.
        is_one_each = bool(by_task) and all(ranks == {task} for task, ranks in by_task.items())
        self._tasks_are_ranks = is_one_each and not self._hosts_by_first_rank
        last_node = max(self._hosts_by_first_rank, default=0) + self._ranks_on_a_node
        self.least_size = max(max(self._ranks, default=-1) + 1, last_node, self._communicator_size)
        if not self._has_twin_communicators and self._communicator_size == self.least_size:
            for member, process in self._members.items():
                if self.rank_of(process) is None:
                    self.add(process._replace(rank=member))

    def rank_of(self, process: Origin) -> int | None:
        if process.rank is not None:
            return process.rank
        if process.pid is not None:
            by_host = self._ranks_by_pid.get(process.pid, {})
            ranks = {rank for host, rank in by_host.items() if process.host in (host, None) or host is None}
            if len(ranks) == 1:
                return ranks.pop()
        host = process.host or self._host_of_task(process)
        if process.local is not None:
            firsts = self._first_ranks.get(host, []) if host else []
            return firsts[0] + process.local if len(firsts) == 1 else None
        return process.task if self._tasks_are_ranks else None

    def host_of(self, process: Origin) -> str | None:
        if host := process.host or self._host_of_task(process):
            return host
        rank = self.rank_of(process)
        if rank is None:
            return None
        if rank in self._hosts:
            return self._hosts[rank]
        for first in range(rank, rank - self._ranks_on_a_node, -1):
            if first in self._hosts_by_first_rank:
                return self._hosts_by_first_rank[first]
        return self._hosts_by_task.get(self._tasks_by_rank.get(rank, -1))

    def device_of(self, process: Origin) -> int | None:
        rank = self.rank_of(process)
        return self._devices.get(rank) if process.device is None and rank is not None else process.device

    def host_at(self, address: str) -> str:
        return self._hosts_by_address.get(address, address)

    def _host_of_task(self, process: Origin) -> str | None:
        return None if process.task is None else self._hosts_by_task.get(process.task)
