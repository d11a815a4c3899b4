"""A port that keeps losing its link, as its node's agent sees it."""

import pytest

from railwatch.faults.model import Notice
from tests.support.nodes import Watched, port


def counted(state, losses):
    return port(0, state, link_downed_total=losses)


def uncounted(state, _losses):
    return port(0, state)


def loss_ages_s(node):
    return list(node.status().devices[0].link_losses_ago_s)


@pytest.mark.parametrize("reading", [counted, uncounted])
def test_a_node_is_not_healthy_between_flaps(reading):
    node = Watched(["rdma"]).sample(reading("active", 0))
    for losses in (1, 2, 3):
        assert node.sample(reading("down", losses), times=5).view.health == "unhealthy"
        healths = [node.sample(reading("active", losses)).view.health for _ in range(30)]
        assert set(healths) == {"unhealthy", "degraded"}
        assert node.codes == [("port-bounced", "mlx5_0", "warning")]
    assert node.events().count(("raised", "port-bounced")) == 1
    assert node.wait(600).sample(reading("active", 3)).view.health == "healthy"


def test_a_port_that_comes_up_for_the_first_time_has_not_bounced():
    assert Watched(["rdma"]).sample(counted("down", 7)).sample(counted("active", 7), times=3).events() == []


def test_a_cable_that_is_replaced_in_maintenance_has_not_bounced():
    node = Watched(["rdma"]).sample(counted("active", 0)).sample(counted("down", 1))
    node.watch.set_maintenance(Notice("me", "new cable", node.now.unix_s + 600))
    assert node.sample(counted("down", 1)).sample(counted("active", 1), times=3).codes == []


def test_a_status_gives_the_age_of_each_loss_that_counts_towards_a_drain():
    node = Watched(["rdma"]).sample(counted("active", 0)).sample(counted("active", 2))
    node.wait(3599).sample(counted("active", 3)).wait(10)
    assert loss_ages_s(node) == [3610, 3610, 10]
    assert loss_ages_s(node.wait(86_000)) == [86_010]
    assert len(loss_ages_s(node.sample(counted("active", 2**60)))) == 32
    assert loss_ages_s(node.clear()) == []


def test_a_loss_that_the_counter_shows_a_sample_late_leaves_no_healthy_moment():
    node = Watched(["rdma"]).sample(counted("active", 0)).sample(counted("down", 0))
    healths = [node.sample(counted("active", losses)).view.health for losses in (0, 1, 1, 1)]
    assert healths == ["unhealthy", "unhealthy", "degraded", "degraded"]
