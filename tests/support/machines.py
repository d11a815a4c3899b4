"""Hosts on which the docs' commands run as written.

Each has the network namespace of a `Hosts` host, a host name, and its own /etc, /opt, /run and
service state. Railwatch is at /opt/railwatch, and Slurm 24.11 is where Debian installs it.
"""

import re
import shlex
import subprocess

from tests.support import needs
from tests.support.hosts import HUB, NODES
from tests.support.waiting import until

_SETUP = """
set -e
own=$1 slurm=$2 venv=$3
mount -t tmpfs railwatch-test "$own"
for folder in /etc /opt /var/lib /var/log /var/spool; do
    upper=$own/upper$folder work=$own/work$folder
    mkdir -p "$upper" "$work"
    mount -t overlay railwatch-test -o "lowerdir=$folder,upperdir=$upper,workdir=$work" $folder
done
mount -t tmpfs railwatch-test /run
rm -rf /etc/railwatch /etc/slurm /opt/railwatch /var/lib/railwatch-*
mkdir /etc/slurm
ln -s "$venv" /opt/railwatch
cd "$slurm"
for path in usr/bin/s{batch,cancel,control,info,queue,run} usr/sbin/slurm{ctld,d,stepd} usr/lib/*/slurm-wlm
do
    mount --bind "$path" "/$path"
done
hostname "$4"
echo "$5" > /etc/hosts
echo ready
exec sleep infinity
"""


def from_docs(page, containing):
    """The one block of code on that page that has these words."""
    blocks = re.findall(r"(?ms)^ *```\w*\n(.*?)^ *```", (needs.REPOSITORY / "docs" / page).read_text())
    (block,) = (each for each in blocks if containing in each)
    return block


class Machine:
    def __init__(self, hosts, host, name):
        self._cluster, self.name = hosts.cluster, name
        own = self._cluster.folder / f"{name}-disk"
        own.mkdir()
        addresses = {"localhost": "127.0.0.1", "head1": HUB}
        addresses |= {f"node{number}": address for number, address in enumerate(NODES.values(), 1)}
        names = "\n".join(f"{address} {name}" for name, address in addresses.items())
        arguments = (own, needs.new_slurm(), self._cluster.bin.parent, name, names)
        words = hosts.inside(host, "unshare", "--mount", "--uts", "bash", "-c", _SETUP, "-", *arguments)
        self._holder = self._cluster.spawn(name, *words)
        until(lambda: "ready" in self._cluster.log(name), what=f"{name}'s start")

    def _inside(self, *words):
        """With nothing of the test's environment."""
        enter = ("nsenter", f"--target={self._holder.pid}", "--net", "--mount", "--uts")
        environment = ("PATH=/opt/railwatch/bin:/usr/sbin:/usr/bin", f"HOME={self._cluster.folder}/home")
        return [*enter, "env", "-i", "-C", self._cluster.folder, *environment, *words]

    def run(self, script, check=True):
        done = subprocess.run(self._inside("sh", "-ec", script), capture_output=True, text=True, timeout=200)
        assert not (check and done.returncode), f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout

    def write(self, path, text):
        self.run(f"printf %s {shlex.quote(text)} > {path}")

    def spawn(self, what, *words):
        """`words` may start with variables, as NAME=VALUE."""
        return self._cluster.spawn(f"{self.name}-{what}", *self._inside(*words))

    def command_of(self, unit):
        """No systemd runs here. tests/vm has the units under a real one."""
        return self.run(f"sed -n 's/^ExecStart=//p' /etc/systemd/system/{unit}.service").split()
