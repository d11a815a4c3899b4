"""Feeds a node's watch from its hardware, and hands what changes to the outbox."""

import asyncio
import logging
import time
from collections.abc import Callable

import msgspec

from railwatch.bus.outbox import Outbox
from railwatch.config import AgentConfig
from railwatch.node.memory import DeviceMemory, Remembered
from railwatch.node.view import Moment, NodeView
from railwatch.node.watch import NodeWatch, Setting
from railwatch.readings import SourceState
from railwatch.store import Store
from railwatch.tasks import first_of
from railwatch_agent.hardware import Hardware, LogState, Source

log = logging.getLogger(__name__)


class _LogPosition(msgspec.Struct):
    boot_id: str = ""
    cursor: str = ""


def now() -> Moment:
    return Moment(time.time(), time.monotonic())


def setting_for(node: str, hardware: Hardware, config: AgentConfig) -> Setting:
    return Setting(
        node=node,
        sources=list(hardware.sources),
        stale_after_s=2 * config.sample_interval_s + 3,
        on_bus=hardware.on_bus,
        booted_monotonic_s=hardware.booted_monotonic_s,
        rails=config.rails,
        simulated=hardware.simulated,
    )


class Sensing:
    def __init__(
        self, node: str, hardware: Hardware, config: AgentConfig, store: Store, outbox: Outbox
    ) -> None:
        self.node = node
        # Called after every round of samples, and at once when a fault changes.
        self.on_round: Callable[[], None] = lambda: None
        self.on_faults: Callable[[], None] = lambda: None
        self._hardware = hardware
        self._interval_s = config.sample_interval_s
        self._outbox = outbox
        memory = DeviceMemory(store.fact("devices", Remembered()), hardware.boot_id)
        self._watch = NodeWatch(setting_for(node, hardware, config), outbox.ledger, memory)
        self._ledger_version = 0
        self._states: dict[str, SourceState] = {}
        self._position = store.fact("kernel_log", _LogPosition(hardware.boot_id))
        if self._position.boot_id != hardware.boot_id:
            outbox.ledger.rebooted(time.time())
            self._position = _LogPosition(hardware.boot_id)
        outbox.set_fact("kernel_log", self._position)

    def view(self) -> NodeView:
        return self._watch.view(now())

    def clear(self, fault_id: str, by: str) -> bool:
        cleared = self._watch.clear(fault_id, by, now())
        self._changed()
        return cleared

    async def run(self) -> None:
        try:
            await first_of(self._sample_rounds(), self._follow_log())
        finally:
            await asyncio.gather(*(source.close() for source in self._hardware.sources.values()))

    async def _sample_rounds(self) -> None:
        """A source that has not answered is left out of the next rounds, and holds up no other."""
        pending: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                due_s = time.monotonic() + self._interval_s
                for name, source in self._hardware.sources.items():
                    if name in pending and pending[name].done():
                        pending.pop(name).result()
                    if name not in pending:
                        pending[name] = asyncio.create_task(self._sample(name, source))
                await asyncio.wait(pending.values(), timeout=min(1.0, 0.9 * self._interval_s))
                self._outbox.ledger.expire(time.time())
                self._changed()
                self.on_round()
                await asyncio.sleep(due_s - time.monotonic())
        finally:
            for task in pending.values():
                task.cancel()
            await asyncio.gather(*pending.values(), return_exceptions=True)

    async def _sample(self, name: str, source: Source) -> None:
        sample = await source.sample()
        self._note(name, sample.state, sample.detail)
        self._watch.sample(name, sample, now())
        self._changed()

    async def _follow_log(self) -> None:
        async for item in self._hardware.kernel_log.follow(self._position.cursor):
            if isinstance(item, LogState):
                self._note("kernel log", *item)
                self._watch.log_state(*item)
            elif self._watch.log_line(item.message, now(), item.age_s):
                # Committed with the fault, so that a restart neither counts a line twice nor misses one.
                self._position.cursor = item.cursor
                self._outbox.set_fact("kernel_log", self._position)
                self._changed()

    def _changed(self) -> None:
        memory, ledger = self._watch.memory, self._outbox.ledger
        if memory.changed:
            memory.changed = False
            self._outbox.set_fact("devices", memory.remembered)
        if ledger.version != self._ledger_version:
            self._ledger_version = ledger.version
            self._outbox.notice_changes()
            self.on_faults()

    def _note(self, name: str, state: SourceState, detail: str) -> None:
        if self._states.get(name, SourceState.OK) is not state and not self._hardware.simulated:
            log.log(
                logging.WARNING if state is SourceState.FAILED else logging.INFO,
                "%s: %s",
                name,
                detail or state,
            )
        self._states[name] = state
