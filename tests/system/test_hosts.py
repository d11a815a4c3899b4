"""Real Gloo checks over four hosts, which are network namespaces, set up by `railwatch init`."""

import json
import subprocess

import pytest

from tests.support.hosts import NODES

pytestmark = [pytest.mark.hosts, pytest.mark.timeout(600)]


def test_the_host_whose_link_is_slow_or_drops_is_named_and_a_pass_clears_it(hosts):
    def check():
        status, report = hosts.railwatch("check", "run", "--nodes", "h[1-4]", "--yes", "--seed", "1")
        print(*(test for test in report["checks"][0]["tests"]), sep="\n")
        faults = hosts.railwatch("faults", "list", "h[1-4]")[1]["faults"]
        return (
            status,
            [(each["kind"], each["id"]) for each in report["culprits"]],
            [(f["node"], f["code"]) for f in faults],
        )

    hosts.start()
    # All are held to one rate, since the two cores that they share would otherwise set each pair's.
    for node in NODES:
        hosts.run(node, "tc qdisc add dev eth0 root tbf rate 400mbit burst 256k latency 100ms")
    hosts.run("h3", "tc qdisc replace dev eth0 root tbf rate 80mbit burst 64k latency 100ms")
    assert check() == (1, [("node", "h3")], [("h3", "check-collective")])

    hosts.run("h3", "tc qdisc replace dev eth0 root tbf rate 400mbit burst 256k latency 100ms")
    # A queue of a few packets, which drops the rest of every burst.
    hosts.run("hub", "tc qdisc add dev h2 root tbf rate 100mbit burst 16k limit 16k")
    assert check() == (1, [("node", "h2")], [("h2", "check-collective")])
    shown = subprocess.check_output(hosts.inside("hub", "tc", "-s", "-j", "qdisc", "show", "dev", "h2"))
    assert json.loads(shown)[0]["drops"] > 0
