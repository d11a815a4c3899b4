"""Runs the commands of docs/guides/set-up.md, on nodes that have no network and no usable Python."""

import json
import os
import re
import subprocess

import pytest

from tests.support import needs

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

# A host is this machine, with what it writes to these folders kept apart.
HOST = """#!/bin/sh -e
home=$(dirname "$0")/../hosts/$1
for folder in opt etc usr/local; do
    mkdir -p "$home/$folder" "$home/work/$folder"
    mount -t overlay -o "lowerdir=/$folder,upperdir=$home/$folder,workdir=$home/work/$folder" host "/$folder"
done
exec sh -ec "$2"
"""
SSH = """#!/bin/sh
bin=$(dirname "$0")
exec unshare --mount --net env -i PATH="$bin/node:/usr/local/bin:/usr/bin:/bin" "$bin/host" "$@"
"""
PROGRAMS = {
    "host": HOST,
    "ssh": SSH,
    "node/systemctl": '#!/bin/sh\necho "$@" >> /etc/systemctl.log\n',
    **dict.fromkeys(("node/python3", "node/pip"), "#!/bin/sh\nexit 1\n"),
}


def test_the_recipe_installs_every_node_with_only_its_own_key(cluster):
    if os.geteuid() != 0:
        needs.lacking("root, to make namespaces")
    for program in ("micromamba", "pdsh", "unshare"):
        needs.program(program)
    folder, manual = cluster.folder, (needs.REPOSITORY / "docs/guides/set-up.md").read_text()
    section = manual.partition("## Many nodes")[2].partition("\n## ")[0]
    pack, install = re.findall(r"^```sh\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
    (folder / "bin/node").mkdir(parents=True)
    for name, text in PROGRAMS.items():
        (folder / "bin" / name).write_text(text)
        (folder / "bin" / name).chmod(0o755)

    subprocess.run(["git", "clone", "--quiet", needs.REPOSITORY, folder / "checkout"], check=True)
    subprocess.run(
        ["unshare", "--mount", folder / "bin/host", "maker", pack], cwd=folder / "checkout", check=True
    )
    (folder / "checkout/railwatch.tar.gz").rename(folder / "railwatch.tar.gz")
    cluster.railwatch("init", "--nodes", "node[1-2]", "--broker-host", "127.0.0.1", "--dir", "cluster")
    environment = os.environ | {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
    # The second time is an upgrade.
    for nodes in ("node[1-2]", "node2"):
        subprocess.run(
            ["sh", "-ec", install.replace("node[1-64]", nodes)], cwd=folder, env=environment, check=True
        )

    assert "restart railwatch-monitor" in (folder / "hosts/head1/etc/systemctl.log").read_text()
    for node in ("node1", "node2"):
        own = folder / "hosts" / node / "etc"
        (key,) = own.rglob("*.key")
        assert key.read_bytes() == (folder / "cluster/nodes" / node / "tls.key").read_bytes()
        assert [path.stat().st_mode & 0o077 for path in (key, key.parent)] == [0, 0]
        assert "restart railwatch-agent" in (own / "systemctl.log").read_text()
        root = cluster.root(node).path
        scan = f"railwatch scan --json --config /etc/railwatch/agent/railwatch.toml --root {root}"
        found = json.loads(subprocess.check_output([folder / "bin/ssh", node, scan]))
        assert (found["name"], found["health"]) == (node, "healthy")
