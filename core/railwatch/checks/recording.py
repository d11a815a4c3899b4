"""Decides where a run's results are recorded as a baseline, and whether they are fit to be one."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from railwatch.checks import baseline
from railwatch.checks.outcome import Outcome
from railwatch.checks.plan import Plan
from railwatch.errors import RailwatchError


class RecordedBaseline(NamedTuple):
    count_of_results: int
    # The tests whose results are well below those that the file had.
    slower_tests: list[str]


def destination(plan: Plan, chosen: Path | None) -> Path:
    """The `chosen` file, or else the plan's, or else the default one."""
    named = {check.baseline for check in plan.checks if check.baseline}
    if len(named) > 1 and not chosen:
        raise RailwatchError("the plan has several baseline files: choose one with --output")
    path = chosen or next(iter(named), baseline.default_path())
    # A file that cannot be read is refused now, and not once the run is over.
    baseline.load_if_present(path)
    return path


def record(path: Path, outcomes: Sequence[Outcome]) -> RecordedBaseline:
    if any(outcome.error for outcome in outcomes):
        raise RailwatchError("the run did not finish, so no baseline was recorded")
    medians = {key: value for outcome in outcomes for key, value in outcome.medians.items()}
    if not medians:
        raise RailwatchError(
            "no healthy node gave a result, so no baseline was recorded: choose others with --nodes"
        )
    return RecordedBaseline(len(medians), baseline.record(path, medians))
