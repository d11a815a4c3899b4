"""A check's traffic class and P_Key."""

import msgspec
import pytest

from railwatch.checks import parameters, plan
from railwatch.checks.plan import Method
from railwatch.errors import RailwatchError
from railwatch.leader.checks import request
from railwatch.leader.checks.run import CheckOptions


def test_options_override_a_plan_and_reach_the_monitor():
    fields = parameters.read("TRAFFIC_CLASS", "96", Method.PAIRS) | parameters.read(
        "PKEY", "0x12", Method.PAIRS
    )
    wanted = plan.Plan("p", (plan.Check("c", Method.PAIRS, **fields),))
    for options, expected in (
        ((None, None), (96, 0x12)),
        (("106", None), (106, 0x12)),
        (("0", "0XFFFF"), (0, 0xFFFF)),
    ):
        sent = request.request_of(request.on_network(wanted, *options), CheckOptions(recording=True))
        (check,) = request.read(msgspec.json.encode(sent)).plan.checks
        assert (check.traffic_class, check.pkey) == expected


@pytest.mark.parametrize("text", ["", "8001", "0x", "0x0", "0x8000", "0x10000", "-0x1", "0x1_2", "0x12\n"])
def test_a_bad_pkey_is_refused(text):
    with pytest.raises(RailwatchError, match="--pkey must be a P_Key in hexadecimal, such as 0x8012, not"):
        request.on_network(plan.quick(), None, text)


@pytest.mark.parametrize("text", ["", "256", "-1", "1.5", "ef"])
def test_a_bad_traffic_class_is_refused(text):
    with pytest.raises(RailwatchError, match="--traffic-class must be a whole number from 0 to 255"):
        request.on_network(plan.quick(), text, None)
