"""Mosquitto's config and ACL for a cluster."""

from railwatch import names
from railwatch.fleet.fleet import MAX_LISTING_BYTES
from railwatch.wire.topics import Topics

INSTALLED_AT = "/etc/mosquitto/railwatch"
TUNING = f"""\
# Keeps subscribers' sessions, and the alerts queued for them, across a restart.
# Agents repeat their last minute's alerts, which covers the time between saves.
persistence true
autosave_interval 20

# The default of 1,000 silently cuts short the retained messages that a new viewer gets.
# This is enough for 100,000 nodes, and takes no memory until it is used.
max_queued_messages 1000000
max_packet_size {MAX_LISTING_BYTES}
set_tcp_nodelay true
"""


def config(port: int) -> str:
    return f"""\
# Mosquitto 2.0 or later. This folder is expected at {INSTALLED_AT}.
listener {port}
cafile {INSTALLED_AT}/ca.crt
certfile {INSTALLED_AT}/tls.crt
keyfile {INSTALLED_AT}/tls.key
require_certificate true
use_identity_as_username true
acl_file {INSTALLED_AT}/acl

{TUNING}"""


def acl(topics: Topics) -> str:
    def role(name: str, *writes: str) -> list[str]:
        # Patterns apply to every user, so each role is denied what they would give it.
        denied = (topics.node(name, "#"), f"{topics.root}alerts/+/{name}")
        lines = [f"topic deny {topic}" for topic in denied] + [f"topic write {topic}" for topic in writes]
        return ["", f"user {name}", *lines, f"topic read {topics.root}#"]

    lines = [
        "# A node speaks only for itself, under the name in its certificate, and reads nothing.",
        f"pattern write {topics.node('%u', '#')}",
        f"pattern write {topics.root}alerts/+/%u",
        *role(names.VIEWER),
        *role(names.OPERATOR, topics.run("+")),
        *role(
            names.MONITOR,
            topics.roster,
            topics.topology,
            topics.monitor,
            *(topics.standing, topics.incidents, topics.finding("+"), topics.job("+"), topics.run("+")),
            # To remove what a retired node has left.
            *(topics.node("+", leaf) for leaf in ("presence", "status", "inventory")),
            f"{topics.root}alerts/#",
        ),
    ]
    return "\n".join(lines) + "\n"
