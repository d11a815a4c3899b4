"""What a job's logs say about its last failure.

A log can hold errors that the job survived, and failures of earlier attempts. So the lines that match are
split into episodes wherever the job makes progress, and only the last episode is kept.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, islice

from railwatch.jobs.diagnosis.causes import LOGGED_EXCEPTION, Cause
from railwatch.jobs.diagnosis.log_scan import Hit, Progress
from railwatch.jobs.diagnosis.origins import Origin, host_name
from railwatch.jobs.diagnosis.roster import Roster
from railwatch.jobs.diagnosis.signatures import ASCEND, ENDINGS, Role
from railwatch.util.text import clean

# A rank's buffered output appears when it exits, and so after the error that ended it. Python's buffer
# and the C library's have 8 KiB each.
_BUFFERED_BYTES = 16 * 1024
# Our choice, to bound the memory. The first lines of a failure are those that matter.
MAX_EPISODE_LINES = 100_000
_MAX_TASKS_ON_A_LINE = 64
_SHOWN_BEFORE = 110
_SHOWN = 300
_STATEMENT = re.compile(r"\b(?:raise|except|class|import) +\(?$")
_OWN_FAILURES = (Role.CAUSE, Role.EXCEPTION, Role.TIMEOUT, Role.NO_ANSWER, Role.SCHEDULER)
_ENDS = (Role.EXIT, Role.STOPPING, Role.SCHEDULER)


@dataclass(slots=True)
class Event:
    """A line that is part of a failure."""

    role: Role
    cause: Cause | None
    process: Origin
    fields: dict[str, str]
    text: str
    file: str
    number: int
    # Whether it is in torchrun's summary, which repeats what the ranks have printed.
    is_repeat: bool = False
    # Whether it is of an exception that ended its process.
    is_uncaught: bool = False

    @property
    def evidence(self) -> str:
        return f"{self.file}:{self.number}: {self.text}"


@dataclass
class Episode:
    events: list[Event] = field(default_factory=list)
    follows_progress: bool = False

    def having(self, *roles: Role) -> list[Event]:
        return [event for event in self.events if event.role in roles]


class JobLog:
    """All the logs of one job."""

    def __init__(self) -> None:
        self.roster = Roster()
        self.failure = Episode()
        # The last error after which the job went on.
        self.survived: Event | None = None
        self.is_ascend = False
        # Some ranks' logs are known to be missing, so a rank's silence shows nothing.
        self.is_partial = False

    def read(self, items: Iterable[Hit | Progress]) -> None:
        """One file's. If reading it fails, what was read so far is kept."""
        reader = _FileReader(self)
        try:
            for item in items:
                if isinstance(item, Progress):
                    reader.progress(item.size_bytes)
                else:
                    reader.take(item)
        finally:
            last = reader.finish()
            self.failure.events += last.events[: MAX_EPISODE_LINES - len(self.failure.events)]
            self.failure.follows_progress |= last.follows_progress


class _FileReader:
    def __init__(self, log: JobLog) -> None:
        self._log = log
        self._roster = log.roster
        self._episode = Episode()
        # What came before progress that may only have been buffered output.
        self._earlier = Episode()
        # By process, its tracebacks whose exception has not come yet.
        self._tracebacks: Counter[Origin] = Counter()
        self._ignoring: set[Origin] = set()
        self._uncaught: set[Origin] = set()
        # Each stays in its episode as a TRACEBACK only if no known error follows it.
        self._last_tracebacks: dict[Origin, Event] = {}
        # By srun's task, the process that torchrun's summary is describing.
        self._summaries: dict[int | None, Origin] = {}

    def progress(self, size_bytes: int) -> None:
        self._settle()
        self._earlier = self._episode
        self._episode = Episode(follows_progress=True)
        if size_bytes > _BUFFERED_BYTES:
            self._drop_earlier()
        self._tracebacks.clear()
        self._uncaught.clear()
        self._last_tracebacks.clear()
        self._summaries.clear()

    def finish(self) -> Episode:
        self._settle()
        return self._episode

    def _settle(self) -> None:
        """The earlier episode is part of this failure, if this one has only its aftermath."""
        earlier = self._earlier
        both = Episode([*earlier.events, *self._episode.events], earlier.follows_progress)
        has_ended = (
            both.having(*_ENDS)
            or self._episode.having(Role.LOST_PEER)
            or any(each.is_uncaught for each in earlier.events)
        )
        if (
            earlier.events
            and has_ended
            and not self._episode.having(*_OWN_FAILURES)
            and not _was_restarted(both)
        ):
            del both.events[MAX_EPISODE_LINES:]
            self._episode = both
            self._earlier = Episode()
        self._drop_earlier()

    def _drop_earlier(self) -> None:
        self._log.survived = next(iter(self._earlier.having(*_OWN_FAILURES, Role.EXIT)), self._log.survived)
        self._earlier = Episode()

    def take(self, hit: Hit) -> None:
        process = _process(hit)
        self._log.is_ascend |= bool(ASCEND.search(hit.text))
        printer = Origin(hit.origin.rank, hit.origin.local, hit.origin.task)
        match hit.signature.role:
            case Role.HARMLESS:
                pass
            case Role.SUMMARY:
                self._take_summary(hit, process)
            case Role.EXIT:
                self._take_exit(hit, process)
            case Role.IDENTITY:
                self._take_identity(hit, process)
            case Role.STOPPING:
                self._add(hit, Role.STOPPING, None, process)
            case Role.IGNORED:
                self._ignoring.add(printer)
            case Role.OUTERMOST_FRAME:
                self._uncaught.add(printer)
                self._mark_uncaught(printer)
            case Role.TRACEBACK:
                self._take_traceback(hit, process, printer)
            case _:
                self._take_error(hit, process, printer)

    def _take_traceback(self, hit: Hit, process: Origin, printer: Origin) -> None:
        self._tracebacks[printer] += 1
        self._roster.add(process)
        # torch adds this prefix only in its hook for uncaught exceptions.
        if hit.text[: hit.column].endswith(f"[rank{printer.rank}]: "):
            self._uncaught.add(printer)
        if traceback := self._add(hit, Role.TRACEBACK, None, process):
            self._last_tracebacks[printer] = traceback
            self._mark_uncaught(printer)

    def _mark_uncaught(self, printer: Origin) -> None:
        if printer in self._uncaught and printer in self._last_tracebacks:
            self._last_tracebacks[printer].is_uncaught = True

    def _take_error(self, hit: Hit, process: Origin, printer: Origin) -> None:
        role, _, cause = hit.signature
        if role is Role.EXCEPTION and not self._is_raised(hit, printer):
            return
        ends_traceback = self._tracebacks[printer] > 0
        self._tracebacks[printer] -= ends_traceback
        if traceback := self._last_tracebacks.pop(printer, None):
            traceback.role = Role.HARMLESS
        if ends_traceback and printer in self._ignoring:
            self._ignoring.remove(printer)
            return
        is_uncaught = ends_traceback and printer in self._uncaught
        if role is Role.EXCEPTION and ends_traceback and not is_uncaught:
            cause = LOGGED_EXCEPTION
        self._roster.add(process)
        if event := self._add(hit, role, cause, process):
            event.is_uncaught = is_uncaught

    def _is_raised(self, hit: Hit, printer: Origin) -> bool:
        """False for an exception's name in a warning, or in a line of source code."""
        if _STATEMENT.search(hit.text, max(0, hit.column - 20), hit.column):
            return False
        return hit.starts_line or self._tracebacks[printer] > 0

    def _take_identity(self, hit: Hit, process: Origin) -> None:
        self._roster.add(process)
        if "address" in hit.fields and process.host:
            self._roster.add_address(hit.fields["address"], process.host)
        elif "member" in hit.fields:
            self._roster.add_member(process, _number(hit.fields["member"]), _number(hit.fields["size"]))

    def _take_summary(self, hit: Hit, process: Origin) -> None:
        task = hit.origin.task
        known = Origin() if "host" in hit.fields else self._summaries.get(task, Origin())
        process = Origin(*(old if new is None else new for old, new in zip(known, process, strict=True)))  # type: ignore[arg-type]
        self._summaries[task] = process
        if "code" in hit.fields:
            self._take_exit(hit, process)

    def _take_exit(self, hit: Hit, process: Origin) -> None:
        fields = hit.fields
        code = fields.get("code", "")
        ending = fields.get("ending", "").strip() or fields.get("signal") or code.partition("-")[2]
        processes = [process]
        if "tasks" in fields:
            host = process.host or host_name(fields.get("hosts", ""))
            processes = [Origin(task=task, host=host) for task in _tasks(fields["tasks"])]
        for each in processes:
            self._roster.add(each)
            self._add(hit, Role.EXIT, ENDINGS.get(ending), each)

    def _add(self, hit: Hit, role: Role, cause: Cause | None, process: Origin) -> Event | None:
        if len(self._episode.events) >= MAX_EPISODE_LINES:
            return None
        # With torch's @record, the summary has each rank's traceback, indented.
        described = self._summaries.get(hit.origin.task)
        is_repeat = bool(described and process.rank is None and "  " in hit.text[: hit.column][:12])
        if described and is_repeat:
            process = described
        start = max(0, hit.column - _SHOWN_BEFORE) if hit.column > _SHOWN - _SHOWN_BEFORE else 0
        text = clean(("…" if start else "") + hit.text[start:].strip(), _SHOWN)
        event = Event(role, cause, process, hit.fields, text, hit.file, hit.number, is_repeat)
        self._episode.events.append(event)
        return event


def _was_restarted(episode: Episode) -> bool:
    """torchrun reports a failed rank after each attempt, and prints its summary only after the last."""
    exits = episode.having(Role.EXIT)
    return (
        bool(exits)
        and all({"code", "local"} <= each.fields.keys() for each in exits)
        and not episode.having(Role.WRAPPER)
    )


def _process(hit: Hit) -> Origin:
    """The line's own words say more than its prefixes."""
    numbers = {
        name: _number(hit.fields[name]) for name in ("rank", "local", "pid", "device") if name in hit.fields
    }
    return hit.origin._replace(host=host_name(hit.fields.get("host", "")) or hit.origin.host, **numbers)


def _number(digits: str) -> int:
    """No rank or process id has more digits, and a log may have any text."""
    return int(digits[:8])


def _tasks(text: str) -> list[int]:
    """From ranges such as 0-3,8."""
    ranges = re.findall(r"(\d{1,7})(?:-(\d{1,7}))?", text)
    tasks = chain.from_iterable(range(int(first), int(last or first) + 1) for first, last in ranges)
    return list(islice(tasks, _MAX_TASKS_ON_A_LINE))
