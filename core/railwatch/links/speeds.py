"""The rate that each link should have: its own best, or its peers' if that is higher."""

from collections import defaultdict

from railwatch.faults.track import majority
from railwatch.links.expected import ExpectedFabric, LinkKey
from railwatch.topology.fabric import gbit_per_s


def expected_rates(expected: ExpectedFabric) -> dict[LinkKey, str]:
    """A trunk's peers are the trunks of its two switches that lead the same way.

    Both switches must agree, so that an older spine among newer ones is not a fault. A host's link has no
    peers, since storage and management hosts often have slower adapters.
    """
    rates = {key: link.rate for key, link in expected.links.items()}
    names = {gbit_per_s(rate): rate for rate in sorted(set(rates.values()))}
    if len(names) == 1:
        return rates
    tier = expected.fabric.tiers
    trunks = {key: link for key, link in expected.links.items() if link.is_trunk}
    # By switch, and the tier that the trunks lead to.
    sides = defaultdict(list)
    for near, far, rate in trunks.values():
        sides[near.guid, tier[far.guid]].append(gbit_per_s(rate))
        sides[far.guid, tier[near.guid]].append(gbit_per_s(rate))
    common = {side: majority(speeds) for side, speeds in sides.items()}
    for key, (near, far, rate) in trunks.items():
        both = common[near.guid, tier[far.guid]], common[far.guid, tier[near.guid]]
        peers = min(filter(None, both), default=0)
        if 0 < gbit_per_s(rate) < peers and key not in expected.accepted_rates:
            rates[key] = names[peers]
    return rates
