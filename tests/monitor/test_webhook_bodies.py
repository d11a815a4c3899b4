"""The bodies that webhooks are sent."""

from msgspec.structs import replace

from railwatch_monitor import webhook_bodies
from tests.support.incidents import Timeline, fault


def test_a_nodes_text_stays_text_in_slack():
    timeline = Timeline()
    timeline.passes(1, [replace(fault("n0"), summary="<!channel> & *co*")])
    body = webhook_bodies.body("slack", timeline.events, 0)
    assert (
        "&lt;!channel&gt; &amp; *co*" in body["text"]
        and "7 (llama, u1)" in body["text"]
        and not body["mrkdwn"]
    )
