"""A run of checks so far, small enough to publish whatever its size."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

from railwatch.checks import report
from railwatch.checks.baseline import Baseline
from railwatch.checks.outcome import Outcome, rule_of
from railwatch.checks.search.verdicts import Verdict
from railwatch.checks.trials import TestResult
from railwatch.util import hostlist
from railwatch.util.text import clean, counted
from railwatch.v1 import check_pb2 as pb

MAX_GROUPS, MAX_ROUNDS, MAX_VERDICTS = 32, 16, 200
# For the screen only: verdicts allow for each gauge's own noise.
LOW_SHARE = 0.85
_MAX_PASSES = 5000


def verdict_message(verdict: Verdict) -> pb.Verdict:
    texts = {name: clean(getattr(verdict, name)) for name in ("kind", "id", "gauge", "summary", "device")}
    return pb.Verdict(evidence=verdict.evidence, **texts)


def left_out_messages(ending: report.CheckReport) -> list[pb.LiveCheck.LeftOut]:
    return [
        pb.LiveCheck.LeftOut(
            nodes=hostlist.compress(each.nodes),
            status=each.status,
            reason=clean(each.reason),
            required=each.required,
        )
        for each in report.left_out(ending)[:MAX_VERDICTS]
    ]


class View:
    def __init__(self, nodes: Sequence[str]) -> None:
        span = -(-len(nodes) // MAX_GROUPS)
        self._group = {node: index // span for index, node in enumerate(nodes)}
        self._names = [hostlist.brief(nodes[at : at + span], 60) for at in range(0, len(nodes), span)]
        self._made_for: object = None
        self._message = pb.LiveCheck()

    def update(self, outcomes: Sequence[Outcome], baselines: Sequence[Baseline], ending: str) -> pb.LiveCheck:
        if self._made_for != (state := (ending, [(len(each.tests), len(each.rounds)) for each in outcomes])):
            self._made_for, self._message = state, pb.LiveCheck(groups=self._names, outcome=ending)
            for outcome, baseline in zip(outcomes, baselines, strict=False):
                self._add(outcome, baseline)
            self._message.rounds_before = max(0, len(self._message.rounds) - MAX_ROUNDS)
            del self._message.rounds[:-MAX_ROUNDS], self._message.verdicts[MAX_VERDICTS:]
            del self._message.passes[_MAX_PASSES:]
        return self._message

    def _add(self, outcome: Outcome, baseline: Baseline) -> None:
        message, by_test = self._message, defaultdict[str, list[float]](list)
        for taken in outcome.tests:
            by_test[taken.test] += taken.values.values()
        usual = {
            test: sorted(values)[len(values) * 2 // 3] or 1.0 for test, values in by_test.items() if values
        }
        latest: dict[tuple[tuple[str, ...], int], float] = {}
        for taken in (taken for taken in outcome.tests if taken.values):
            share = (
                min(taken.values.values()) / usual[taken.test]
                if taken.test != "load"
                else float(not taken.troubles)
            )
            latest[taken.nodes, taken.round] = min(share, latest.get((taken.nodes, taken.round), share))
        done = Counter(round_ for _, round_ in {(taken.nodes, taken.round) for taken in outcome.tests})
        low = Counter(round_ for (_, round_), share in latest.items() if share < LOW_SHARE)
        for number, tests in enumerate(outcome.rounds, 1):
            own = done[number] if number == len(outcome.rounds) and not message.outcome else tests
            message.rounds.add(check=outcome.check.name, tests=tests, done=min(tests, own), low=low[number])
        cells: dict[tuple[int, int], float] = {}
        for nodes, share in {nodes: share for (nodes, _), share in latest.items()}.items():
            for pair in [(nodes[0], nodes[-1])] if len(nodes) < 3 else zip(nodes, nodes, strict=True):
                key = self._group[pair[0]], self._group[pair[1]]
                cells[min(key), max(key)] = min(share, cells.get((min(key), max(key)), share))
        if cells:
            del message.cells[:]
            message.cells.extend(
                pb.LiveCheck.Cell(first=a, second=b, share=share) for (a, b), share in cells.items()
            )
        self._add_sizes([taken for taken in outcome.tests if any(taken.sizes)], baseline)
        for verdict in outcome.verdicts if message.outcome else ():
            message.verdicts.append(verdict_message(verdict))
            message.verdicts[-1].code = (
                "" if outcome.check.report_only or not (rule := rule_of(verdict)) else rule.code
            )
        passes = outcome.passes.get("", ()) if message.outcome and not outcome.check.report_only else ()
        message.passes.extend(pb.Pass(gauge=gauge, part=part) for gauge, part in sorted(passes))

    def _add_sizes(self, tests: list[TestResult], baseline: Baseline) -> None:
        """Of the latest kind of test that has the most sizes."""
        if not tests:
            return
        last, message = max(reversed(tests), key=lambda taken: len(taken.sizes)), self._message
        like = [taken for taken in tests if taken.key == last.key]
        assert last.key
        message.collective = f"{last.key.test}, {counted(len(last.nodes), 'node')}"
        del message.sizes[:]
        for size in last.sizes:
            middle = statistics.median(taken.sizes[size] for taken in like if size in taken.sizes)
            known = baseline.get(last.key._replace(message_bytes=size))
            message.sizes.add(message_bytes=size, busbw_gbyte_per_s=middle, baseline_gbyte_per_s=known)
