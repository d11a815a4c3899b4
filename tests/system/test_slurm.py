"""Hostlists and trees against a real scontrol and slurmctld, on written and on generated cases."""

import getpass
import random
import subprocess

import pytest

from railwatch.topology.formats import detect, scontrol
from railwatch.util import hostlist
from railwatch.util.names import this_host
from tests.core.test_hostlist import EXPANSIONS
from tests.support import needs
from tests.support.cluster import accepts
from tests.support.waiting import until

PREFIXES = ("n", "node", "gpu-", "r1n", "r2n", "r10n", "r01x", "r02x", "A", "a-b", "a.b")


@pytest.fixture
def slurm(cluster):
    program, path = needs.program("scontrol"), cluster.folder / "slurm.conf"
    path.write_text("ClusterName=test\nSlurmctldHost=localhost\n")

    def show(*arguments):
        return subprocess.check_output(
            [program, "show", *arguments], env={"SLURM_CONF": str(path)}, text=True
        )

    return show


def some_hostlist(chance):
    def bracket():
        lows = [(chance.randrange(120), chance.choice((0, 0, 2, 3))) for _ in range(chance.randint(1, 3))]
        ranges = (
            f"{low:0{width}}" + chance.choice(("", f"-{low + chance.randrange(12)}")) for low, width in lows
        )
        return f"[{','.join(ranges)}]"

    shapes = (
        lambda: bracket(),
        lambda: f"{bracket()}x{bracket()}",
        lambda: str(chance.randrange(12)),
        lambda: "z",
    )
    return ",".join(chance.choice(PREFIXES) + chance.choice(shapes)() for _ in range(chance.randint(1, 4)))


def test_hostlists(slurm):
    chance = random.Random(4)
    for text in [*EXPANSIONS, *(some_hostlist(chance) for _ in range(150))]:
        names = hostlist.expand(text)
        assert slurm("hostnames", text).split() == names
        assert slurm("hostlist", ",".join(names)).strip() == hostlist.compress(names)


def some_tree(chance):
    """A DAG, perhaps a forest, in any order and any spelling. Each prefix pads its numbers in one way."""
    widths = {prefix: chance.choice((0, 2, 3)) for prefix in chance.sample(PREFIXES, 5)}
    nodes = [
        f"{prefix}{n:0{width}}" for prefix, width in widths.items() for n in chance.sample(range(130), 25)
    ]
    nodes += ["login", "n"]
    lines, switches = [], []
    for number in range(16):
        key, below = ("Nodes", nodes) if number < 9 else ("Switches", switches)
        members = chance.sample(below, chance.randint(1, 30 if number < 9 else 4))
        spelled = chance.choice((",".join, hostlist.compress, hostlist.ordered))(members)
        speed = chance.choice(("", f" LinkSpeed={chance.randrange(1, 900)}", " # a comment"))
        lines.append(f"{chance.choice(('SwitchName', 'switchname'))}=s{number} \\\n  {key}={spelled}{speed}")
        switches.append(f"s{number}")
    chance.shuffle(lines)
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    "case", [*range(6), "nstda-tara", "azure-tree", "topograph-tree", "slurm-tree-forest", "exported"]
)
def test_trees(cluster, slurm, case):
    if isinstance(case, int):
        text = some_tree(random.Random(case))
    elif case == "exported":
        fabric = needs.capture("topology/topograph-ndr.ibnetdiscover")
        text = cluster.railwatch("topology", "export", "--fabric", fabric, "--offline").stdout
    else:
        text = needs.capture(f"topology/{case}.conf").read_text()
    (cluster.folder / "topology.conf").write_text(text)
    topology = detect.load(cluster.folder / "topology.conf")
    settings = [
        *("ClusterName=test", f"SlurmctldHost={this_host()}(127.0.0.1)", f"SlurmctldPort={cluster.port}"),
        *("AuthType=auth/none", "CredType=cred/none", f"SlurmUser={getpass.getuser()}", "MailProg=/bin/true"),
        *(f"StateSaveLocation={cluster.folder}", f"SlurmctldPidFile={cluster.folder}/pid"),
        *("CommunicationParameters=NoCtldInAddrAny", "TopologyPlugin=topology/tree", "PartitionName=p"),
        # Each needs an address of its own. These are on loopback, at the port that is the test's.
        *(
            f"NodeName={node} NodeAddr=127.0.1.{number} Port={cluster.port} State=DOWN"
            for number, node in enumerate(topology.nodes, 1)
        ),
    ]
    (cluster.folder / "slurm.conf").write_text("\n".join(settings) + "\n")
    environment = {"SLURM_CONF": str(cluster.folder / "slurm.conf")}
    cluster.spawn("slurmctld", needs.program("slurmctld"), "-D", "-i", environment=environment)
    until(lambda: accepts(cluster.port), what="slurmctld's start")
    theirs = slurm("topology")
    assert list(scontrol.lines(topology)) == theirs.splitlines()
    assert detect.load(cluster.folder, lambda _: theirs) == topology
    warned = any("no switch connects" in warning for warning in topology.warnings)
    assert warned == ("no switch can reach" in cluster.log("slurmctld"))
