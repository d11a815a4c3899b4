"""What viewers are told of a check while it runs, and when it has ended."""

import pytest

from railwatch.checks import kinds, plan, trials
from railwatch.checks.baseline import BaselineKey
from railwatch.checks.live import LOW_SHARE, LiveCheckSummary
from railwatch.checks.outcome import Outcome
from tests.core.test_burn_in import LINK, Bench
from tests.support.check_rig import Rig, checked, ports_of_the_rig, target  # noqa: F401

GIB = 1 << 30
KEY = BaselineKey("all-reduce", "H100", 2)


def message(outcome, nodes, headline=""):
    return LiveCheckSummary(nodes).update([outcome], [{}], headline)


@pytest.mark.parametrize(("medians", "shown"), [({}, 355), ({KEY._replace(message_bytes=GIB): 359}, 359)])
def test_the_bar_is_that_of_healthy_nodes(medians, shown):
    outcome = Outcome(plan.quick().checks[0], medians=medians)
    for pair, value in [("ab", 145), ("ac", 145)] * 3 + [("bc", 350), ("cd", 360)]:
        result = trials.TestResult(1, kinds.PAIR_COLLECTIVE, tuple(pair), {"": value}, key=KEY)
        result.sizes = {GIB: value}
        outcome.add_result(result)
    assert [each.busbw_gbyte_per_s for each in message(outcome, "abcd").sizes] == [shown]


async def test_a_cell_stays_low_until_the_same_test_is_good():
    rig = await checked({"a/in2": 0.4}, nodes="a")
    assert rig.outcome.tests[-1].round > 1
    (cell,) = message(rig.outcome, "a").cells
    assert cell.share < LOW_SHARE
    await rig.own_ports(rig.targets["a"], [("rail0", "rail1")])
    (cell,) = message(rig.outcome, "a").cells
    assert cell.share > LOW_SHARE


async def test_a_group_is_done_only_when_all_its_tests_are():
    rig = Rig([target(name, range(2), 2) for name in "ab"])
    summary = LiveCheckSummary("ab")
    keep = rig.keep
    done = set()

    def keep_and_look(*results):
        kept = keep(*results)
        last = summary.update([rig.outcome], [{}], "").rounds[-1]
        if last.tests == 1:
            done.add(last.done)
        return kept

    rig.keep = keep_and_look
    await rig.run()
    last = summary.update([rig.outcome], [{}], "").rounds[-1]
    assert done == {0} and last.done == last.tests > 0


async def test_the_matrix_of_check_link_has_only_the_nodes_that_it_loaded():
    bench = Bench("abcde", LINK)
    assert not message(bench.outcome, "abcde").groups
    await bench.run()
    live = message(bench.outcome, "abcde")
    assert live.groups == ["a", "b"] and [(each.first, each.second) for each in live.cells] == [(0, 1)]
    assert live.rounds[-1].done == 1
