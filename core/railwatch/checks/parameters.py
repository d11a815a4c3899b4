"""Reads a check's `health_check_params`. The names are the cluster health scanner's, where it has one."""

import contextlib
import difflib
import re
from collections.abc import Callable, Container
from typing import Any, NamedTuple

from railwatch.checks.collective import BACKENDS, BENCHMARKS
from railwatch.checks.plan import Method
from railwatch.errors import RailwatchError
from railwatch.traffic import limits
from railwatch.util import units
from railwatch.util.text import quoted

# The checks that a parameter applies to. Whole groups are "collectives" or "training".
_SEARCHES = (Method.SINGLE_NODE, Method.PAIRS)
_COLLECTIVES = (*_SEARCHES, "collectives")
_WITH_RAILS = (Method.PAIRS, "collectives")
_ALL = (*_COLLECTIVES, Method.DIAGNOSTIC, "training")


def _number(low: float, high: float, kind: type = float) -> Callable[[str], Any]:
    pattern = r"[0-9]{1,12}" if kind is int else r"[0-9]{1,12}(\.[0-9]{1,12})?"
    noun = "whole number" if kind is int else "number"

    def read(text: str) -> Any:
        if not re.fullmatch(pattern, text) or not low <= float(text) <= high:
            raise RailwatchError(f"must be a {noun} from {low:,} to {high:,}")
        return kind(text)

    return read


def _one_of(choices: dict[str, Any]) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        if text.lower() not in choices:
            raise RailwatchError(f"must be one of {', '.join(choices)}")
        return choices[text.lower()]

    return read


def _size(text: str) -> int:
    with contextlib.suppress(RailwatchError):
        size = units.parse_size(text)
        if 4 <= size <= limits.MAX_COLLECTIVE_BYTES:
            return size
    raise RailwatchError(f"must be a size such as 64M or 8G, from 4 to {limits.MAX_COLLECTIVE_BYTES >> 30}G")


def pkey(text: str) -> int:
    """Hexadecimal needs its 0x, because 8001 alone could be either. The top bit is only the membership."""
    if not re.fullmatch(r"0x[0-9a-f]{1,4}", text, re.IGNORECASE) or not int(text, 16) & 0x7FFF:
        raise RailwatchError("must be a P_Key in hexadecimal, such as 0x8012")
    return int(text, 16)


traffic_class = _number(0, limits.MAX_TRAFFIC_CLASS, int)
benchmark = _one_of(BENCHMARKS)
_BOOLEAN = _one_of({"true": True, "false": False})


class Parameter(NamedTuple):
    field: str
    read: Callable[[str], Any]
    checks: Container[str]


_PARAMETERS = {
    "BENCHMARK": Parameter("collectives", lambda text: (benchmark(text),), _SEARCHES),
    "START_MESSAGE_SIZE": Parameter("smallest_bytes", _size, _COLLECTIVES),
    "END_MESSAGE_SIZE": Parameter("largest_bytes", _size, _COLLECTIVES),
    "ITERATIONS": Parameter("iterations", _number(1, limits.MAX_COLLECTIVE_ITERATIONS, int), _COLLECTIVES),
    "BANDWIDTH_THRESHOLD": Parameter("least_busbw_gbyte_per_s", _number(0, 100_000), _COLLECTIVES),
    "BACKEND": Parameter("backend", _one_of(BACKENDS), _COLLECTIVES),
    "ENGINE": Parameter("by_nccl_tests", _one_of({"torch": False, "nccl-tests": True}), _COLLECTIVES),
    "TEST_ITERATIONS": Parameter("passes", _number(1, 20, int), _COLLECTIVES),
    "SECOND_PASS_ENABLED": Parameter("retries", _BOOLEAN, _ALL),
    "LINK_SHARE": Parameter("link_share", _number(0, 1), _WITH_RAILS),
    "TRAFFIC_CLASS": Parameter("traffic_class", traffic_class, _WITH_RAILS),
    "PKEY": Parameter("pkey", pkey, _WITH_RAILS),
    "R_LEVEL": Parameter("diagnostic_level", _number(1, 4, int), (Method.DIAGNOSTIC,)),
    "STRICT_MODE": Parameter("strict", _BOOLEAN, (Method.DIAGNOSTIC,)),
    "MIN_TFLOPS": Parameter("least_tflops", _number(0, 100_000), (Method.DIAGNOSTIC,)),
    "MIN_MFU": Parameter("least_mfu", _number(0, 1), ("training",)),
    "MAX_STEP_TIME_SECONDS": Parameter("longest_step_s", _number(0, 86_400), ("training",)),
    "TEST_TIMEOUT_SECONDS": Parameter("test_timeout_s", _number(1, limits.MAX_DURATION_S), _ALL),
    "DRY_RUN": Parameter("report_only", _BOOLEAN, _ALL),
}
_ELSEWHERE = {
    "DCGM_PARAMS": "put DCGM options in agent.dcgmi in each node's config",
    "PAIRING_MODE": "the check's name says how nodes are paired",
    "NHOSTS": "the check's name and max_node_count say how many nodes a test has",
}


def read(name: str, value: str, check: str) -> dict[str, Any]:
    """The field of `Check` that it sets. `check` is the method, or "collectives" or "training"."""
    known = [each for each, parameter in _PARAMETERS.items() if check in parameter.checks]
    if name not in known:
        close = difflib.get_close_matches(name.upper(), known, 1)
        if name in _ELSEWHERE:
            hint = _ELSEWHERE[name]
        elif close:
            hint = f"did you mean {close[0]}?"
        else:
            hint = f"its parameters are {', '.join(known)}"
        raise RailwatchError(f"this check has no parameter {quoted(name)}; {hint}")
    try:
        return {_PARAMETERS[name].field: _PARAMETERS[name].read(value.strip())}
    except RailwatchError as error:
        raise RailwatchError(f"{name} {error}, not {quoted(value)}") from None
