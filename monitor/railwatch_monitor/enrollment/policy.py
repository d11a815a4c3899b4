"""Whose certificate a token is good for."""

from collections.abc import Sequence
from typing import NamedTuple

from lightkube.models.authentication_v1 import TokenReviewStatus

from railwatch.errors import RailwatchError
from railwatch.util import names
from railwatch.util.text import clean, quoted
from railwatch_monitor.enrollment.settings import Settings

# Since Kubernetes 1.30 (KEP-4193).
NODE_NAME = "authentication.kubernetes.io/node-name"


class Denied(RailwatchError):
    """The token is proof of nothing that may have a certificate."""


class Grant(NamedTuple):
    holder: str
    hosts: Sequence[str]


def grant_for(review: TokenReviewStatus | None, settings: Settings) -> Grant:
    if not (review and review.authenticated and review.user):
        cause = clean(review.error, 200) if review and review.error else "no reason given"
        raise Denied(f"the API server does not accept the token: {cause}")
    # An authenticator that knows nothing of audiences accepts a token that was meant for the API server.
    if settings.audience not in (review.audiences or ()):
        raise Denied(f"the token is not for the audience {settings.audience}")
    prefix = f"system:serviceaccount:{settings.namespace}:"
    user = review.user.username or ""
    if settings.broker_account and user == prefix + settings.broker_account:
        return Grant(names.BROKER, settings.broker_hosts)
    if user != prefix + settings.agent_account:
        raise Denied(f"the token is that of {clean(user, 200)}, not of {prefix}{settings.agent_account}")
    nodes = (review.user.extra or {}).get(NODE_NAME, ())
    if len(nodes) != 1:
        raise Denied("the token names no node: it must be a pod's, on Kubernetes 1.30 or later")
    return Grant(_require_node(nodes[0], settings.broker_hosts), nodes)


def _require_node(node: str, broker_hosts: Sequence[str]) -> str:
    try:
        names.require_name(node, "node")
    except RailwatchError as error:
        raise Denied(str(error)) from None
    # A node's certificate is also a server's. With such a name, it could pass for the monitor or the broker.
    host = node.lower().removesuffix(".")
    if host in (names.MONITOR_HOST, "localhost") or host.endswith(".svc"):
        raise Denied(f"{quoted(node)} is reserved for the monitor or the broker, and cannot be a node's name")
    if host in (each.lower().removesuffix(".") for each in broker_hosts):
        raise Denied(
            f"{quoted(node)} is also the broker's name, so the node could pass for the broker. "
            "Use an address, or a DNS name that no node has, in external.host or broker.url"
        )
    return node
