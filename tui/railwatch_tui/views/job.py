"""One running job's devices."""

import itertools
from collections.abc import Callable

from railwatch.fleet.annotations import ScheduledJob
from railwatch.fleet.snapshot import Snapshot
from railwatch.jobs import suspects
from railwatch.jobs.running import longest_period_s
from railwatch_tui.text.jobs import lines as text
from railwatch_tui.text.jobs import live
from railwatch_tui.views import keys
from railwatch_tui.views.aggregate import Aggregate, Work, pieces
from railwatch_tui.views.page import Destination, Question
from railwatch_tui.views.toned import Parts, PartsPage

_MAX_LISTED = 500


class JobPage(PartsPage):
    """One running job's devices, the most likely cause of a slowdown first."""

    HINTS = (keys.CHECK, keys.PROFILE.with_hint("open its profile"))

    def __init__(self, job: ScheduledJob, ask_for_profile: Callable[[str], Question]) -> None:
        """`ask_for_profile` takes the job's id."""
        super().__init__(job.shown_id)
        self._job = job
        self._ask_for_profile = ask_for_profile
        self._ranking = Aggregate(self._rank, (Parts(text.paragraph("Ranking the devices…", 80, "dim")), 0))

    def paint(self, snapshot: Snapshot) -> None:
        parts, count = self._ranking.of(snapshot, (self.filter.text, self.text_width))
        self.shown = len(parts.rows), count
        note = f"the first {_MAX_LISTED} of {count:,}" if len(parts.rows) == _MAX_LISTED < count else ""
        self.show_panels(f"Job {self._job.shown_id}", parts, note)
        self.list_rows(parts, [(row.node, row.device) for row in parts.rows])

    def _rank(self, snapshot: Snapshot) -> Work[tuple[Parts, int]]:
        """With the devices that match the filter, and the number of all devices."""
        width = self.text_width
        wanted = self.filter
        nodes = []
        candidates = []
        for names in pieces(snapshot.names):
            for node in map(snapshot.node, names):
                if self._job in node.known_jobs:
                    nodes.append(node)
                    candidates += suspects.candidates_of(node, self._job.id)
            yield
        if not nodes:
            return Parts(text.paragraph(f"Job {self._job.shown_id} is no longer running.", width, "dim")), 0
        medians = suspects.medians_of(candidates)
        devices = []
        for some in pieces(candidates):
            devices += [suspects.scored(each, medians) for each in some]
            yield
        devices = suspects.ranked(devices)
        kept = (
            row for row in devices if not wanted or wanted.matches(row.node, [row.device or "", *row.reasons])
        )
        head, *rows = live.suspects(list(itertools.islice(kept, _MAX_LISTED)))
        about = live.heading(self._job, nodes, devices, width, longest_period_s(self._job.id, snapshot))
        return Parts(about, "Devices, the most likely cause first", [head], rows), len(devices)

    def target(self) -> Destination | None:
        return Destination(row.node, row.device) if (row := self.row()) else None

    def question(self, key: str) -> Question | None:
        return self._ask_for_profile(self._job.id) if key == "o" else None
