"""A status of a node with more faults than one can list."""

from tests.support.nodes import healthy
from tests.support.roots import xid


def test_the_notice_gives_the_severity_of_the_faults_that_are_left_out():
    node = healthy().log(*(xid(79, bus) for bus in range(64)))
    assert list(node.status().notices) == []
    status = node.log(*(xid(79, bus) for bus in range(64, 101)), xid(92, 200)).status()
    assert len(status.faults) == 64
    assert list(status.notices) == ["only 64 of 102 faults are listed; not listed: 37 critical, 1 warning"]
