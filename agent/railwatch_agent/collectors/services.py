"""The states of the systemd units and kernel modules that the node needs.

Units are read from systemd itself, with one `systemctl show` for all of them. So the cgroup layout does not
matter, aliases and oneshot units work, and no process can pass for a service by taking its name.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Coroutine
from pathlib import Path

from msgspec.structs import replace

from railwatch.config import AgentConfig
from railwatch.devices import registry
from railwatch.devices.host.services import READ_EVERY_S
from railwatch.readings import Sample, Service, ServiceState
from railwatch.runtime.commands import run_command
from railwatch.util.text import clean
from railwatch_agent.collectors.container import is_host_of_container
from railwatch_agent.collectors.scheduled import Scheduled
from railwatch_agent.collectors.sysfs import read_once

_PROPERTIES = (
    "LoadState,ActiveState,SubState,Result,UnitFileState,Type,RemainAfterExit,NRestarts,"
    "StateChangeTimestampMonotonic,ExecMainExitTimestampMonotonic"
)
_TIMEOUT_S = 15.0
_UNIT_TYPES = (".service", ".socket", ".target", ".mount", ".automount", ".swap", ".timer", ".path")
_UNIT_FOLDERS = ("etc/systemd/system", "usr/lib/systemd/system", "lib/systemd/system")
# The agent's unit hides /lib/modules, and binds the list of built-in modules here.
_BUILT_IN_COPY = "run/railwatch/modules.builtin"


class Services(Scheduled):
    def __init__(self, root: Path, config: AgentConfig) -> None:
        super().__init__()
        self._root = root
        units = [
            name if name.endswith(_UNIT_TYPES) else f"{name}.service" for name in config.required_services
        ]
        self._units = [Service(name) for name in dict.fromkeys(units)]
        self._vendors_units = [
            Service(vendor.service.unit, is_required=False)
            for vendor in registry.VENDORS
            if vendor.service and vendor.service.unit not in units
        ]
        modules = dict.fromkeys(_module_name(name) for name in config.required_modules)
        self._modules = [Service(name, is_module=True) for name in modules]
        # The agent is started anew for each kernel.
        self._built_in = _built_in_modules(root) if modules else None
        self._forget("no result yet")

    def _loops(self) -> list[Coroutine[None, None, None]]:
        return [self._repeat()]

    def _latest(self) -> Sample:
        return Sample(services=self._services)

    def _forget(self, why: str) -> None:
        watched = (*self._watched_units(), *self._modules)
        self._services = [replace(each, detail=why) for each in watched]
        # By whether it is a module, and its name. None while it is up, and no entry before its first read.
        self._down_since_s: dict[tuple[bool, str], float | None] = {}
        self._restarts: dict[str, int] = {}

    def _watched_units(self) -> list[Service]:
        def is_installed(unit: Service) -> bool:
            return any((self._root / folder / unit.name).exists() for folder in _UNIT_FOLDERS)

        return [*self._units, *filter(is_installed, self._vendors_units)]

    async def _repeat(self) -> None:
        while True:
            await self._read_once()
            await asyncio.sleep(READ_EVERY_S)

    async def _read_once(self) -> None:
        units = await self._read_units(self._watched_units())
        self._services = [*units, *(self._timed(self._module(each), -math.inf) for each in self._modules)]

    async def _read_units(self, units: list[Service]) -> list[Service]:
        if not units:
            return []
        try:
            shown = await self._show([unit.name for unit in units])
        except OSError as error:
            detail = clean(f"cannot ask systemd: {error.strerror or f'no answer in {_TIMEOUT_S:g} s'}", 200)
            return [replace(unit, state=ServiceState.UNREADABLE, detail=detail) for unit in units]
        return [
            self._timed(self._unit(unit, facts), _number(facts, "StateChangeTimestampMonotonic") / 1e6)
            for unit, facts in zip(units, shown, strict=True)
        ]

    async def _show(self, names: list[str]) -> list[dict[str, str]]:
        # The test of sd_booted(3).
        if not (self._root / "run/systemd/system").is_dir():
            raise OSError(0, "it is not running here")
        # The loop waits while a program is looked for in PATH, whose /usr/local can be a hung mount.
        words = ["/usr/bin/env", "systemctl", "show", f"--property={_PROPERTIES}", "--", *names]
        if is_host_of_container(self._root):
            words = ["/usr/sbin/chroot", str(self._root), *words]
        done = await run_command(words, _TIMEOUT_S)
        shown = [
            {key: value for key, _, value in (line.partition("=") for line in block.splitlines())}
            for block in done.output.decode(errors="replace").strip().split("\n\n")
        ]
        if done.status or len(shown) != len(names) or not all("ActiveState" in facts for facts in shown):
            raise OSError(0, done.errors.decode(errors="replace").strip() or "systemctl left out a unit")
        return shown

    def _unit(self, unit: Service, facts: dict[str, str]) -> Service:
        active = facts["ActiveState"]
        restarts = _number(facts, "NRestarts")
        # A service that crashes again and again can be active whenever it is read.
        has_restarted = restarts > self._restarts.get(unit.name, restarts)
        self._restarts[unit.name] = restarts
        detail = f"systemd reports {active} ({facts.get('SubState')}), result {facts.get('Result')}"
        if (
            active in ("active", "reloading", "refreshing") or _has_done_its_work(facts)
        ) and not has_restarted:
            state = ServiceState.UP
        elif facts.get("LoadState") == "not-found":
            state = ServiceState.NOT_FOUND
            detail = "systemd has no unit of this name"
        elif facts.get("LoadState") == "masked":
            state = ServiceState.MASKED
            detail = "the unit is masked"
        else:
            state = ServiceState.DOWN
            if restarts:
                detail += f", restart count {restarts}"
        is_enabled = facts.get("UnitFileState", "").startswith("enabled")
        return replace(unit, state=state, detail=clean(detail), is_enabled=is_enabled)

    def _module(self, module: Service) -> Service:
        """A built-in module has a folder in sysfs only if it has a parameter or a version."""
        folder = self._root / "sys/module" / module.name
        if not folder.parent.is_dir():
            return replace(module, state=ServiceState.UNREADABLE, detail="there is no /sys/module")
        if (stage := read_once(folder / "initstate")) in ("coming", "going"):
            return replace(module, state=ServiceState.DOWN, detail=f"the module's state is '{stage}'")
        if folder.is_dir() or module.name in (self._built_in or ()):
            return replace(module, state=ServiceState.UP)
        if self._built_in is None:
            detail = "it is not in /sys/module, and the list of built-in modules cannot be read"
            return replace(module, state=ServiceState.NOT_FOUND, detail=detail)
        return replace(
            module, state=ServiceState.DOWN, detail="it is not in /sys/module, and is not built in"
        )

    def _timed(self, service: Service, changed_s: float) -> Service:
        """`changed_s` is used only at the first read, since systemd forgets it when it unloads a unit."""
        key = service.is_module, service.name
        now_s = time.monotonic()
        if service.state is ServiceState.UP:
            self._down_since_s[key] = None
            return service
        since_s = self._down_since_s.get(key, changed_s)
        if since_s is None:
            since_s = now_s
        self._down_since_s[key] = since_s
        return replace(service, down_s=now_s - since_s)


def _number(facts: dict[str, str], name: str) -> int:
    text = facts.get(name, "")
    return int(text) if text.isdecimal() else 0


def _has_done_its_work(facts: dict[str, str]) -> bool:
    """A oneshot unit without RemainAfterExit is never active. It is up unless it failed or has not run."""
    if (facts.get("Type"), facts.get("RemainAfterExit"), facts.get("Result")) != ("oneshot", "no", "success"):
        return False
    return facts["ActiveState"] == "activating" or _number(facts, "ExecMainExitTimestampMonotonic") > 0


def _module_name(name: str) -> str:
    return name.removesuffix(".ko").replace("-", "_")


def _built_in_modules(root: Path) -> set[str] | None:
    release = read_once(root / "proc/sys/kernel/osrelease")
    for path in (f"lib/modules/{release}/modules.builtin", _BUILT_IN_COPY):
        with contextlib.suppress(OSError):
            # Outside the agent's unit, the place where it is bound is an empty file.
            if lines := (root / path).read_text(errors="replace").split():
                return {_module_name(line.rpartition("/")[2]) for line in lines}
    return None
