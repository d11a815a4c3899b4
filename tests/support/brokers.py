"""Brokers that lack something."""

import json
from pathlib import Path

from tests.support import needs


def allowing_subscriptions_to(cluster, pattern):
    """Mosquitto refuses a subscription only with this plugin. Its ACL file accepts all, and sends nothing."""
    plugins = sorted(Path("/usr/lib").glob("*/mosquitto_dynamic_security.so"))
    if not plugins:
        needs.lacking("Mosquitto's dynamic security plugin")
    rules = {
        "defaultACLAccess": {"publishClientSend": True, "publishClientReceive": True, "unsubscribe": True},
        "anonymousGroup": "everyone",
        "groups": [{"groupname": "everyone", "roles": [{"rolename": "reader"}]}],
        "roles": [
            {"rolename": "reader", "acls": [{"acltype": "subscribePattern", "topic": pattern, "allow": True}]}
        ],
    }
    path = cluster.folder / "dynamic-security.json"
    path.write_text(json.dumps(rules))
    return cluster.broker(
        f"listener {cluster.port} 127.0.0.1\nallow_anonymous true\n"
        f"plugin {plugins[0]}\nplugin_opt_config_file {path}\n"
    )
