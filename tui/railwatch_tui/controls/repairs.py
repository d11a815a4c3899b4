"""A node's repair from the live view: drain, evidence, maintenance, the demo's reboot, and return.

Each step takes its nodes when its key is pressed, since a list may move under the cursor while the user
types. gRPC is imported only when it is needed, because that would slow the view's start.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.faults.model import Fault, Severity
from railwatch.fleet.node import Node
from railwatch.schedulers.drains import DrainRecord, stored_words
from railwatch.util import hostlist, units
from railwatch.util.names import place_name
from railwatch.util.text import clean, counted
from railwatch_tui.controls.fault_actions import WAITING, duration_and_note
from railwatch_tui.controls.prompt import Prompt
from railwatch_tui.controls.repair_guide import RepairGuide, fabric_part
from railwatch_tui.text.repairs import by_outage, outcomes, repaired
from railwatch_tui.text.schedulers import Terms, terms_of
from railwatch_tui.views import keys, repair_steps
from railwatch_tui.views.keys import Key
from railwatch_tui.views.page import Page

_MAINTENANCE_TIME = "2h"
_MOST_LISTED = 4
_NO_NODE = "Put the cursor on a node first."
_NO_SCHEDULER = (
    "The monitor uses no scheduler, so drain and return nodes in yours. "
    "See slurm.enabled or kubernetes.enabled."
)
_NO_CHECK = "this view has seen no check since the repair. To run one, answer n and press c"
_RETURNED = "returned to service"
_Details = list[tuple[str, str]]


class Repairs:
    """Its steps raise RailwatchError if they cannot begin."""

    def __init__(self, config: Config, prompt: Prompt, guide: RepairGuide) -> None:
        self._config = config
        self._prompt = prompt
        self._guide = guide

    @property
    def _terms(self) -> Terms:
        return terms_of(self._guide.snapshot.scheduler)

    def drain(self, page: Page) -> None:
        selected = self._nodes(page, keys.DRAIN, needs_scheduler=True)
        nodes = [node for node in selected if not node.annotations.stays_out]
        if not nodes:
            raise RailwatchError(f"{selected[0].name} is already {selected[0].annotations.out}.")
        names = _names(nodes)
        title = _title(nodes, page)

        async def drain(reason: str) -> str:
            from railwatch.rpc import repairs

            refused = await repairs.drain(self._config, names, reason)
            self._guide.note_step([name for name in names if name not in refused])
            return _sentences(names, refused, "drained")

        async def confirm(reason: str) -> None:
            healthy = hostlist.brief([node.name for node in nodes if not node.drain])
            details = [
                ("Caution", f"No fault on {healthy} calls for a drain." if healthy else ""),
                ("Reason", stored_words(reason)),
                ("Jobs", _jobs(nodes)),
                ("Effect", self._terms.drain_effect),
            ]
            self._confirm(f"Drain {title} in {self._terms.name}?", lambda: drain(reason), nodes, details)

        self._prompt.ask(f"Drain {title}. Reason: ", confirm, _cause(nodes))

    def return_to_service(self, page: Page) -> None:
        selected = self._nodes(page, keys.RETURN, needs_scheduler=True)
        out = [node for node in selected if node.annotations.out]
        if not out:
            raise RailwatchError(
                f"Nothing to return: {self._terms.name} has {_title(selected, page)} in service."
            )
        unfit = {node.name: why for node in out if (why := self._why_unfit(node))}
        stay_out = _sentences([], unfit, _RETURNED)
        nodes = [node for node in out if node.name not in unfit]
        if not nodes:
            raise RailwatchError(stay_out)
        names = _names(nodes)
        title = _title(nodes, page)
        seen_out = {node.name: node.annotations.out for node in nodes}

        async def resume(note: str) -> str:
            from railwatch.rpc import repairs

            refused = await repairs.return_to_service(self._config, names, note, seen_out)
            return _sentences(names, refused | unfit, _RETURNED)

        async def confirm(note: str) -> None:
            warnings = [
                fault for node in nodes for fault in node.faults if fault.severity is not Severity.INFO
            ]
            details = [
                # Every reason, since any of them may be someone else's, and will be erased.
                *((f"In {self._terms.label}", line) for line in by_outage(seen_out)),
                ("Still has", _faults(warnings)),
                ("Check", self._check_result(names)),
                ("Left out", stay_out),
                ("Note", note),
                ("Effect", self._terms.return_effect),
            ]
            self._confirm(f"Return {title} to service?", lambda: resume(note), nodes, details)

        self._prompt.ask(f"Return {title}. What was done (optional): ", confirm, optional=True)

    def maintenance(self, page: Page) -> None:
        """Ends it if all of the nodes are in maintenance. Otherwise it starts it on those that are not."""
        selected = self._nodes(page, keys.MAINTENANCE)
        nodes = [node for node in selected if not node.maintenance] or selected
        names = _names(nodes)
        title = _title(nodes, page)

        async def set_to(reason: str, duration_s: float) -> str:
            from railwatch.rpc import operations

            answers = await operations.set_maintenance(self._config, names, reason, duration_s)
            errors = {name: each for name, each in answers.items() if isinstance(each, RailwatchError)}
            done = [name for name in names if name not in errors]
            for progress in self._guide.note_step(done):
                progress.is_worked_on = not duration_s
            state = f"in maintenance for {units.duration(duration_s)}" if duration_s else "maintenance ended"
            said = [f"{hostlist.brief(done)}: {state}."] if done else []
            return " ".join([*said, *(f"{error}." for error in errors.values())])

        async def confirm(answer: str) -> None:
            duration_s, reason = duration_and_note(answer, _MAINTENANCE_TIME)
            effect = "The agent releases the devices and sends no new alerts. It does not drain the node."
            details = [("For", units.duration(duration_s)), ("Reason", reason), ("Jobs", _jobs(nodes))]
            question = f"Start maintenance on {title}?"
            self._confirm(question, lambda: set_to(reason, duration_s), nodes, [*details, ("Effect", effect)])

        if all(node.maintenance for node in nodes):
            effect = "The agent reads the devices again, and alerts resume."
            question = f"End maintenance on {title}?"
            notices = [node.maintenance for node in nodes if node.maintenance]
            started = _listed([f"{each.by}: {each.note}" if each.note else each.by for each in notices])
            self._confirm(question, lambda: set_to("", 0), nodes, [("Set by", started), ("Effect", effect)])
        else:
            suggestion = f"{_MAINTENANCE_TIME} {_cause(nodes)}"
            self._prompt.ask(f"Maintenance on {title}. Time, then reason: ", confirm, suggestion)

    def evidence(self, page: Page) -> None:
        nodes = self._nodes(page, keys.EVIDENCE)
        if len(nodes) > 1:
            raise RailwatchError(
                f"Evidence is saved for one node at a time, and {len(nodes):,} are selected."
            )
        name = nodes[0].name
        folder = Path().absolute()

        async def save() -> str:
            from railwatch_tui.commands import evidence

            path, archive = await evidence.save(self._config, name, folder)
            self._guide.note_step([name])[0].has_evidence = True
            return " ".join([f"Saved {path}: {archive.counts}.", *archive.warning])

        contents = "Serial numbers, firmware, counters, faults and the kernel log, which a reboot empties."
        self._confirm(
            f"Save the evidence of {name}?", save, nodes, [("Contains", contents), ("In", str(folder))]
        )

    def reboot(self, page: Page) -> None:
        """The demo's stand-in for the work itself."""
        if not self._guide.snapshot.simulated:
            raise RailwatchError("This key works only in a demo. Railwatch never reboots real hardware.")
        nodes: list[Node] = []
        part = fabric_part(page)
        effect = "Its injected faults are removed. Errors that were counted take time to clear."
        if not part:
            nodes = self._nodes(page, keys.REBOOT)
            if len(nodes) > 1:
                raise RailwatchError(f"One node is repaired at a time, and {len(nodes):,} are selected.")
            part = nodes[0].name
            effect = "The node is down for a few seconds, and any job on it fails."
        only_reboot = bool(nodes) and repair_steps.needs_only_reboot(nodes[0])

        async def repair() -> str:
            from railwatch.rpc import repairs

            fixed = await repairs.repair_simulated(self._config, part, only_reboot)
            for progress in self._guide.note_step(_names(nodes)):
                progress.is_worked_on = True
            return repaired(part, only_reboot, fixed)

        details = [("Jobs", _jobs(nodes) if nodes else ""), ("Effect", effect)]
        self._confirm(
            f"{'Reboot' if only_reboot else 'Repair'} the simulated {part}?", repair, nodes, details
        )

    def _nodes(self, page: Page, key: Key, needs_scheduler: bool = False) -> list[Node]:
        snapshot = self._guide.snapshot
        named = self._guide.named_for(key, page)
        names = [named] if named else page.selected_nodes()
        nodes = [snapshot.node(name) for name in names if name in snapshot.nodes]
        if not nodes:
            raise RailwatchError(_NO_NODE)
        terms = self._terms
        if needs_scheduler and not snapshot.scheduler:
            raise RailwatchError(_NO_SCHEDULER)
        if needs_scheduler and snapshot.monitor_silent:
            raise RailwatchError(
                f"The monitor is down, and drains and returns go through it. Use {terms.tool}."
            )
        if needs_scheduler and not any(node.annotations.scheduler_state for node in nodes):
            raise RailwatchError(
                f"The monitor gives no {terms.name} state for {_title(nodes, page)}: {terms.name} does not "
                f"answer or has no such node, or the monitor needs an upgrade. Use {terms.tool}."
            )
        return nodes

    def _why_unfit(self, node: Node) -> str:
        """What the view can tell already. The monitor decides, and knows more."""
        if repair_steps.is_being_checked(node.name, self._guide.snapshot):
            return "a check is still running on it"
        obstacle = DrainRecord(node.name).why_unfit(node)
        return obstacle.text if obstacle else ""

    def _check_result(self, names: Sequence[str]) -> str:
        by_result = defaultdict(list)
        for name in names:
            checked = self._guide.checked(name)
            by_result[f"{checked.status.upper()} in {checked.title}" if checked else _NO_CHECK].append(name)
        return " ".join(f"{hostlist.brief(nodes)}: {result}." for result, nodes in by_result.items())

    def _confirm(
        self, question: str, act: Callable[[], Awaitable[str]], nodes: Sequence[Node], details: _Details
    ) -> None:
        async def start() -> None:
            self._prompt.say_outcome(act(), WAITING)

        faults = [fault for node in nodes for fault in node.faults if fault.drains]
        listed = hostlist.brief(_names(nodes), 600) if len(nodes) > 1 else ""
        details = [("Nodes", listed), ("Faults", _faults(faults)), *details]
        self._prompt.confirm(question, start, "Nothing was changed.", [each for each in details if each[1]])


def _faults(faults: Sequence[Fault]) -> str:
    return _listed([f"{place_name(fault.node, fault.device)}: {fault.summary}" for fault in faults])


def _sentences(names: Sequence[str], refused: dict[str, str], done: str) -> str:
    accepted, refusals = outcomes(names, refused, done)
    return " ".join([*refusals, *accepted])


def _names(nodes: Sequence[Node]) -> list[str]:
    return [node.name for node in nodes]


def _title(nodes: Sequence[Node], page: Page) -> str:
    """Marks may be left from earlier, and out of sight."""
    if len(nodes) > 1:
        return counted(len(nodes), "marked node" if page.marked else "node")
    name = clean(nodes[0].name, 40)
    return f"the marked {name}" if page.marked else name


def _cause(nodes: Sequence[Node]) -> str:
    """A suggestion for the reason."""
    if len(nodes) > 1 or not nodes[0].faults:
        return ""
    fault = nodes[0].faults[0]
    return f"{fault.code} on {fault.device}" if fault.device else fault.code


def _jobs(nodes: Sequence[Node]) -> str:
    if jobs := [job for node in nodes for job in node.jobs]:
        return _listed(jobs)
    is_known = all(node.annotations.scheduler_state or (node.live and not node.maintenance) for node in nodes)
    return "none" if is_known else "unknown"


def _listed(items: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(items))
    shown = distinct[:_MOST_LISTED]
    if more := len(distinct) - len(shown):
        shown.append(f"and {more:,} more")
    return "; ".join(shown)
