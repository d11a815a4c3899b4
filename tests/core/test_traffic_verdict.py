"""What a traffic run's and a probe's results are said to mean."""

import msgspec
import pytest
from msgspec.structs import replace

from railwatch.checks import results
from railwatch.leader.traffic import TrafficReport
from railwatch.traffic.report import common_end
from railwatch.traffic.results import PortResult
from railwatch.traffic.verdict import Result, judge
from railwatch.v1 import probe_pb2 as pb
from railwatch_tui.text import traffic
from tests.support.check_reports import RELEASED

(SAVED,) = msgspec.json.decode((RELEASED / "traffic.json").read_bytes(), type=TrafficReport).experiments


def flow(initiator, target, gbit_per_s=100.0, rail=0):
    named = {"initiator": initiator, "target": target, "rail": rail}
    return replace(SAVED.flows[0], **named, gbit_per_s=gbit_per_s, slow=gbit_per_s < 70)


def experiment(flows=(), share=0.95, counters=None):
    ports = [] if counters is None else [PortResult("a", "nic0", counters)]
    return replace(SAVED, flows=list(flows) or [flow("a", "b")], busiest_port_share=share, ports=ports)


@pytest.mark.parametrize(
    ("share", "counters", "result", "words"),
    [
        (0.95, {"tx_bytes": 9}, Result.GOOD, "no error counter rose"),
        (0.95, {"port_xmit_wait": 9}, Result.GOOD, "as in an incast"),
        (0.95, {"symbol_error": 1}, Result.ERRORS, "`railwatch check link a/nic0`"),
        (0.95, None, Result.INCONCLUSIVE, "no port's counters were read"),
        (0.95, {}, Result.INCONCLUSIVE, "no port's counters were read"),
        (0.5, {"tx_bytes": 9}, Result.INCONCLUSIVE, "a slow link may be hidden"),
        (None, {"tx_bytes": 9}, Result.INCONCLUSIVE, "a slow link may be hidden"),
        (0.5, {"port_xmit_wait": 9}, Result.INCONCLUSIVE, "the bottleneck is elsewhere"),
    ],
)
def test_a_run_is_good_only_if_it_filled_a_port_and_no_error_was_counted(share, counters, result, words):
    verdict = judge(experiment(share=share, counters=counters))
    assert verdict.result is result
    assert words in " ".join(verdict.sentences)


def test_a_run_in_which_most_flows_are_slow_is_not_good():
    flows = [flow("a", "b", rate, rail) for rail, rate in enumerate((390, 190, 190))]
    result, sentences = judge(experiment(flows, counters={"tx_bytes": 9}))
    assert result is Result.INCONCLUSIVE
    assert sentences[0] == "The flows range from 190 to 390 Gb/s, so many may be slow."


def test_a_slow_flow_leads_the_verdict_and_errors_are_still_told():
    flows = [flow("a", "d", 40), flow("b", "d", 100), flow("c", "d", 110)]
    result, sentences = judge(experiment(flows, counters={"symbol_error": 3}))
    assert result is Result.SLOW
    assert sentences[0] == "1 flow is slow: a → d on rail 0, at 40 Gb/s; the median of the others is 105."
    assert sentences[-1].startswith("Error counters rose on 1 port")


@pytest.mark.parametrize(
    ("flows", "named"),
    [
        ([flow("a", "b", 40), flow("c", "a", 40), flow("b", "c")], "a, rail 0"),
        # The receiver of an incast is in the fast flows too.
        ([flow("a", "d", 40), flow("b", "d", 40), flow("c", "d")], None),
        ([flow("a", "d", 40), flow("b", "d", 40), flow("a", "d", rail=1)], "d, rail 0"),
        ([flow("a", "b", 40), flow("a", "c", 40, rail=1), flow("b", "c")], None),
        ([flow("a", "b", 40), flow("c", "d", 40), flow("a", "d")], None),
    ],
)
def test_a_port_is_named_only_if_it_sets_the_slow_flows_apart(flows, named):
    assert common_end(flows) == (named and f"all 2 slow flows start or end at {named}")


def rail(number, gbit_per_s, **more):
    return pb.Measurement(
        probe=pb.PROBE_RDMA_WRITE_BANDWIDTH,
        task_id=number,
        node="a",
        peer="b",
        device=f"nic{number}",
        bandwidth={"gbit_per_s": gbit_per_s},
        **more,
    )


@pytest.mark.parametrize(
    ("last", "said"),
    [
        (rail(2, 370), "370 to 380 Gb/s on 3 rails"),
        (rail(2, 150), "SLOW: a/nic2 reached 150 Gb/s; the median rail reaches 376"),
        (rail(2, 150, cpu_limited=True), "150 to 380 Gb/s on 3 rails, CPU-limited"),
        (rail(2, 0, error="no route"), "FAILED on a: no route"),
    ],
)
def test_a_probe_names_a_slow_rail_unless_its_cpu_was_the_limit(last, said):
    assert results.outcome([rail(0, 376), rail(1, 380), last], None) == said


def test_a_probe_that_was_cut_short_has_no_result():
    assert results.outcome([rail(0, 376)], "stopped") == "ENDED EARLY: stopped"
    assert results.outcome([], None) == "ENDED EARLY: nothing was measured"


@pytest.mark.parametrize("failed", [False, True])
def test_the_slow_flows_port_is_named_once_with_or_without_a_verdict(failed):
    flows = [flow("a", "b", 40), flow("c", "a", 40), flow("b", "c")]
    report = msgspec.json.decode((RELEASED / "traffic.json").read_bytes(), type=TrafficReport)
    report = replace(
        report, experiments=[replace(experiment(flows), notes=[common_end(flows)])], failed=failed
    )
    assert " ".join(traffic.results(report)).count("slow flows start or end at a") == 1
