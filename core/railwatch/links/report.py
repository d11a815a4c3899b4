"""The fabric as the monitor last saw it. `railwatch fabric show --json` prints this."""

from enum import StrEnum

from msgspec import Struct


class LinkState(StrEnum):
    """Worst first."""

    DOWN = "down"
    FLAPPING = "flapping"
    ERRORS = "errors"
    DEGRADED = "degraded"
    CONGESTED = "congested"
    # The last sweep did not reach it.
    UNKNOWN = "unknown"
    UP = "up"


STATE_RANK = {state: rank for rank, state in enumerate(LinkState)}


class SwitchEntry(Struct, gc=False):
    name: str
    # 0 for a leaf.
    tier: int
    guid: str
    # "up", "down" or "unknown".
    state: str
    # A hostlist of the hosts that are cabled to it.
    hosts: str
    uplinks: int
    # The share of its uplinks' expected capacity that is lost.
    uplinks_lost: float
    # The share of its uplinks' capacity that is in use, in the busier direction.
    uplinks_load: float | None = None


class LinkEntry(Struct, gc=False):
    """`a` is the lower end: an adapter, as HOST/NAME, or the switch of the lower tier."""

    a: str
    a_port: int
    b: str
    b_port: int
    state: LinkState
    # Such as 4xNDR. Empty if it is down, or not known.
    rate: str
    expected_rate: str
    # Whether both ends are switches.
    is_trunk: bool
    # The share of its rate that is in use, in the busier direction.
    load: float | None = None
    errors_per_min: float | None = None
    # What is wrong with it.
    summary: str = ""
    # An Ethernet switch's own name for its port. `b_port` then only tells it from the others.
    b_port_name: str = ""


class FabricReport(Struct):
    simulated: bool = False
    # The time since the last good sweep. None if there has been none.
    age_s: float | None = None
    # The last sweep failed, so the states are those of `age_s` ago.
    is_stale: bool = False
    # Why the fabric is not known, or is out of date.
    notices: list[str] = []
    switches: list[SwitchEntry] = []
    links: list[LinkEntry] = []
    # By domain, a hostlist of its nodes.
    nvlink_domains: dict[str, str] = {}
