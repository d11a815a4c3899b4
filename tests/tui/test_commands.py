import subprocess

import pytest

from railwatch.topology.formats import detect
from railwatch.util import units
from railwatch_tui.commands.demo import topology_yaml
from tests.support import needs
from tests.support.roots import xid


def test_scan_shows_devices_faults_and_what_it_did_not_find(cluster, root, nvml):
    root.add_port("mlx5_0", pci="0000:19:00.0")
    root.log(xid(79, bus=0x28, text="\x1b[2J gone"))
    status, scan = cluster.json("scan", "--root", root.path, environment=nvml.environment)
    assert (status, scan["health"], scan["drain"]) == (1, "unhealthy", True)
    assert [device["id"] for device in scan["devices"]] == [*(f"gpu{index}" for index in range(8)), "mlx5_0"]
    assert [(fault["code"], fault["device"], fault["pci"]) for fault in scan["faults"]] == [
        ("xid-79", "gpu1", "0000:28:00.0")
    ]
    text = cluster.railwatch("scan", "--root", root.path).stdout
    assert "drain, then reboot" in text and "no NVIDIA library was found" in text and "\x1b" not in text
    assert not (cluster.folder / "state").exists()


def test_scan_cannot_call_a_node_healthy_without_its_log(cluster, root):
    root.remove("dev")
    status, scan = cluster.json("scan", "--root", root.path)
    assert (status, scan["health"]) == (2, "unknown")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("railwatch status --broker localhost", "--broker: 'localhost' must start with mqtt://"),
        ("railwatch status", "connection refused"),
        ("railwatch status n[1-", "unmatched '['"),
        ("railwatch --config bad.toml status", "bad.toml:2: agent.nod: unknown key"),
        ("railwatch --topology bad.conf", "bad.conf:1: the switch 'x' is not defined"),
        ("railwatch", "needs a terminal"),
        ("railwatch scan --config none.toml", "none.toml: cannot read"),
        ("railwatch scan --root none", "not a folder"),
        ("railwatch scan --kernel-log utf16.log", "utf16.log: not UTF-8 text"),
        ("railwatch scan --kernel-log /dev/null", "the log is empty"),
        ("railwatch probe rdma a a", "two different nodes"),
        ("railwatch probe rdma a b --size big", "--size 'big'"),
        ("railwatch probe rdma a b --size 99G", "must be from"),
        ("railwatch probe rdma a b --rail -1", "must be from"),
        ("railwatch probe collective a,b --iterations -1", "must be from"),
        ("railwatch traffic plan", "either a file or --pattern"),
        ("railwatch traffic plan bad.conf", "bad.conf:1: unknown field 'SwitchName'"),
        ("railwatch traffic run bad.conf --seconds 0", "--seconds works only with --pattern"),
        ("railwatch traffic run --pattern bandwidth --nodes n[1-3]", "an even number"),
        ("railwatch traffic run --pattern incast --nodes a,b --queue-pairs 2", "does not apply to incast"),
        ("railwatch traffic run --pattern incast --nodes a,b --memory gpu", "needs --engine perftest"),
        ("railwatch demo --headless --nodes 99999", "from 1 to 20,000"),
        ("railwatch demo --headless --fabric torus", "--fabric must be rails or tree"),
        ("railwatch demo --headless --dir d --fault xid79:node1", "write it as xid79:node7/gpu3"),
        ("railwatch init --nodes a --broker-host mqtts://b", "--broker-host"),
        ("railwatch faults ack a b --for 2", "write it with a unit"),
        ("railwatch faults clear a node-lost", "is raised by the monitor"),
        ("railwatch maintenance start a --for 31d", "at most 30 days"),
        ("railwatch maintenance start --state-dir none", "no agent answers on this machine"),
        ("railwatch job register j --socket none/s", "cannot reach the node's agent"),
        ("railwatch job register j --rank-table bad.conf", "bad.conf: not a rank table"),
        ("railwatch faults filter --device-info bad.conf --at 1", "bad.conf: not a device-info document"),
        ("railwatch scan --config codes.toml", "bad.conf: not faultCode.json"),
        ("railwatch-agent --config codes.toml --state-dir a", "bad.conf: not faultCode.json"),
        ("railwatch-agent --config bad.toml", "bad.toml:2"),
        ("railwatch-agent --node a/b", "not a valid node name"),
        ("railwatch-agent --state-dir bad.toml", "cannot keep state there"),
        ("railwatch-monitor --state-dir m --topology bad.conf", "bad.conf:1"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(cluster, command, words):
    (cluster.folder / "bad.toml").write_text("[agent]\nnod = 'a'\n")
    (cluster.folder / "bad.conf").write_text("SwitchName=s Switches=x\n")
    (cluster.folder / "codes.toml").write_text("[faults]\nascend_codes = 'bad.conf'\n")
    (cluster.folder / "utf16.log").write_text(xid(79), encoding="utf-16")
    program, *arguments = command.split()
    assert cluster.spawn("command", cluster.bin / program, *arguments).wait(60) == 2
    (line,) = cluster.log("command").splitlines()
    assert line.startswith(f"{program}: ") and words in line


def test_help_loads_none_of_the_heavy_libraries():
    done = subprocess.run(
        [needs.BIN / "python", "-X", "importtime", "-m", "railwatch_tui", "--help"],
        capture_output=True,
        text=True,
    )
    loaded = {line.rpartition("| ")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded and not loaded & {"grpc", "textual", "aiomqtt", "cryptography"}


def test_loading_a_config_does_not_load_protobuf():
    code = "import sys, railwatch.config as c; c.load(None); sys.exit('google.protobuf' in sys.modules)"
    assert subprocess.run([needs.BIN / "python", "-c", code]).returncode == 0


def test_the_demo_topology(tmp_path):
    topology = detect.load(tmp_path, lambda _: topology_yaml(17))
    assert (len(topology.nodes), topology.place_of("node17")) == (17, ["spine1", "leaf2", "block2"])


def test_units():
    assert [units.parse_duration_s(text) for text in ("2h", "1h30m", "1.5 hours", "45 MIN")] == [
        7200,
        5400,
        5400,
        2700,
    ]
    assert [units.parse_size(text) for text in ("4096", "64k", "1 GiB")] == [4096, 1 << 16, 1 << 30]
    assert [units.bit_rate(rate) for rate in (None, 0, 124.99, 5e10)] == ["?", "0 b/s", "1 kb/s", "400 Gb/s"]
    assert [units.reading("power_w", value) for value in (93.4, float("nan"), float("inf"))] == [
        "93 W",
        "?",
        "?",
    ]


def test_the_shell_completes_commands_and_options(cluster):
    for words, wanted in (
        ("railwatch jo", "job"),
        ("railwatch traffic run --pattern inc", "incast"),
        ("railwatch job summary --ra", "--rank-table"),
    ):
        asked = {
            "_RAILWATCH_COMPLETE": "complete_bash",
            "COMP_WORDS": words,
            "COMP_CWORD": str(words.count(" ")),
        }
        assert cluster.railwatch(environment=asked).stdout.split() == [wanted]
