"""The drains and returns that an operator asks for, through the monitor's scheduler."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from railwatch.errors import RailwatchError
from railwatch.schedulers import drains
from railwatch.schedulers.base import NodeState, Scheduler
from railwatch.util.text import clean
from railwatch.wire import acts
from railwatch.wire.acts import Actor
from railwatch.wire.history import ActKind
from railwatch_monitor.acts import ActRecorder
from railwatch_monitor.drainer import Drainer


class ManualDrains:
    """Each method returns the nodes that it left as they were, with the reason.

    Such a drain is a person's, like one made in the scheduler itself: it has no tag, does not count toward
    the drain limit, and is never undone automatically.
    """

    def __init__(self, scheduler: Scheduler, drainer: Drainer, recorder: ActRecorder, enabled: bool) -> None:
        self._scheduler = scheduler
        self._drainer = drainer
        self._acts = recorder
        self._enabled = enabled

    async def drain(self, names: Sequence[str], why: str, by: Actor) -> dict[str, str]:
        reason = drains.manual_reason(why, by.name)

        async def drain(name: str, state: NodeState) -> None:
            if state.needs_no_drain:
                raise RailwatchError(f"it is already {state.outage(self._scheduler.name)}")
            await self._scheduler.drain(name, reason)
            act = acts.new(ActKind.DRAIN, name, "drained", by, self._acts.now_unix_s(), why)
            self._acts.record_own(name, act, reason)

        return await self._on_each(names, drain)

    async def resume(
        self, names: Sequence[str], note: str, by: Actor, seen_out: Mapping[str, str] | None = None
    ) -> dict[str, str]:
        """`seen_out` has the states and reasons that the operator has agreed to erase."""

        async def resume(name: str, state: NodeState) -> None:
            if not state.out:
                raise RailwatchError("it is already in service")
            outage = clean(state.outage(self._scheduler.name))
            if seen_out and seen_out.get(name, outage) != outage:
                raise RailwatchError(f"its state or reason has just changed: it is now {outage}")
            if state.cordoned:
                raise RailwatchError(
                    f"it is cordoned, and Railwatch undoes no cordon: run `kubectl uncordon {name}` first"
                )
            if obstacle := self._drainer.why_unfit(name):
                raise RailwatchError(obstacle.text)
            # Slurm would refuse an invalid node too, but only after it had replaced the reason.
            if state.changing or state.invalid or not state.responds:
                raise RailwatchError(f"it is {state.shown} in {self._scheduler.name}, and cannot run a job")
            await self._scheduler.resume(name)
            act = acts.new(ActKind.RETURN, name, "returned to service", by, self._acts.now_unix_s(), note)
            self._acts.record_own(name, act)

        return await self._on_each(names, resume)

    async def _on_each(
        self, names: Sequence[str], act: Callable[[str, NodeState], Awaitable[None]]
    ) -> dict[str, str]:
        if not self._enabled:
            raise RailwatchError(
                "no scheduler is in use: set slurm.enabled or kubernetes.enabled in the monitor's config"
            )
        refused = {}
        async with self._drainer.acting() as states:
            for name in dict.fromkeys(names):
                try:
                    if name not in states:
                        raise RailwatchError(f"{self._scheduler.name} has no node of this name")
                    await act(name, states[name])
                except RailwatchError as error:
                    refused[name] = str(error)
        return refused
