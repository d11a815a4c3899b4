"""The kubelet's latest list of the pods that hold accelerators, and the pods that have just left it."""

from railwatch.node.view import Pod, PodListing

# Our choice: longer than a driver takes to report a hung GPU, and the monitor to record that.
_REMEMBERED_S = 300.0


class PodMemory:
    """Times are monotonic."""

    def __init__(self) -> None:
        self._latest = PodListing()
        self._listed_s: float | None = None
        # With when each was last listed. A pod can come back under its name, with other devices.
        self._seen: dict[tuple[str, tuple[str, ...]], tuple[Pod, float]] = {}

    def listed(self, listing: PodListing, now_s: float) -> None:
        self._listed_s = now_s
        self._seen = {key: each for key, each in self._seen.items() if now_s - each[1] < _REMEMBERED_S}
        current = {(pod.id, tuple(pod.devices)): (pod, now_s) for pod in listing.pods}
        self._seen |= current
        ended = [pod for key, (pod, _) in self._seen.items() if key not in current and pod.devices]
        self._latest = listing._replace(ended=ended)

    def listing(self, now_s: float, stale_after_s: float) -> PodListing:
        if self._listed_s is not None and now_s - self._listed_s > stale_after_s:
            return PodListing(why_unknown="a read of the kubelet's pods has not returned")
        return self._latest
