"""Which CPUs each worker is pinned to, by verbsmarks' thread affinity settings."""

from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.formats import verbsmarks_pb2 as vm

_PARAMETERS = {
    "thread_affinity_param": vm.THREAD_AFFINITY_PER_FOLLOWER_AND_TRAFFIC_PATTERN,
    "explicit_thread_affinity_param": vm.THREAD_AFFINITY_EXPLICIT,
}
_STRICT = (vm.THREAD_AFFINITY_PER_TRAFFIC_PATTERN_STRICT, vm.THREAD_AFFINITY_TRAFFIC_PATTERN_SEPARATE_STRICT)


class Pin(NamedTuple):
    cpus: tuple[int, ...] = ()
    # The task stops if it cannot be pinned.
    strict: bool = False


class Affinity:
    """A config's thread affinity settings, checked when it is made."""

    def __init__(self, config: vm.LeaderConfig) -> None:
        self._kind = config.thread_affinity_type
        self._ranges = config.thread_affinity_param
        given = {field.name for field, _ in config.ListFields()}
        for field, kind in _PARAMETERS.items():
            if (field in given) != (self._kind == kind):
                name = vm.Affinity.Name(kind)
                raise RailwatchError(f"{field} and thread_affinity_type: {name} must be set together")
        pins = config.explicit_thread_affinity_param.explicit_thread_affinity_configs
        self._explicit = {(pin.follower_id, pin.traffic_pattern_id): pin.cpu_core_id for pin in pins}

    def pin(self, follower: int, pattern: int) -> Pin:
        pin = self._pin(follower, pattern)
        if any(not 0 <= cpu < 2**31 for cpu in pin.cpus):
            raise RailwatchError(
                f"thread_affinity_type gives follower {follower} the invalid CPU {pin.cpus[0]}"
            )
        return pin

    def _pin(self, follower: int, pattern: int) -> Pin:
        match self._kind:
            case vm.THREAD_AFFINITY_PER_TRAFFIC_PATTERN | vm.THREAD_AFFINITY_PER_TRAFFIC_PATTERN_STRICT:
                return Pin((pattern,), self._kind in _STRICT)
            case (
                vm.THREAD_AFFINITY_TRAFFIC_PATTERN_SEPARATE
                | vm.THREAD_AFFINITY_TRAFFIC_PATTERN_SEPARATE_STRICT
            ):
                return Pin((2 * pattern, 2 * pattern + 1), self._kind in _STRICT)
            case vm.THREAD_AFFINITY_PER_FOLLOWER_AND_TRAFFIC_PATTERN:
                low = self._ranges.follower_id_to_cpu_min.get(follower)
                high = self._ranges.follower_id_to_cpu_max.get(follower)
                if low is None or high is None or low > high:
                    wanted = "a follower_id_to_cpu_min, and a follower_id_to_cpu_max at least as high"
                    raise RailwatchError(f"thread_affinity_param: follower {follower} needs {wanted}")
                return Pin((low + pattern % (high - low + 1),), True)
            case vm.THREAD_AFFINITY_EXPLICIT:
                cpu = self._explicit.get((follower, pattern))
                return Pin((cpu or 0,), cpu is not None)
        return Pin()
