"""`railwatch fabric`, with the monitor's answers given in memory."""

import json

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from railwatch.config import Config, MonitorConfig
from railwatch.errors import RailwatchError
from railwatch.fleet.snapshot import Snapshot
from railwatch.links.report import FabricReport, LinkState
from railwatch.links.summary import summarize
from railwatch.rpc import monitor_client
from railwatch_tui.cli.main import app
from railwatch_tui.commands import up
from railwatch_tui.text.fabric import status_line
from tests.support import needs
from tests.support.fabric_reports import report_of, troubled

SAVED = """\
Switch\t36 "S-0000000000000001"\t\t# "leaf1" enhanced port 0 lid 1 lmc 0
[1]\t"H-0000000000000010"[1](10) \t\t# "node1 mlx5_0" lid 2 4xEDR

Ca\t1 "H-0000000000000010"\t\t# "node1 mlx5_0"
[1](10) \t"S-0000000000000001"[1]\t\t# lid 2 lmc 0 "leaf1" lid 1 4xEDR
"""


@pytest.fixture
def fabric(monkeypatch, tmp_path):
    """Runs a command against a report, or an error. Gives its status, and its lines with single spaces."""

    def run(answer, *words, config=""):
        async def get(_):
            if isinstance(answer, Exception):
                raise answer
            return answer

        async def accept(_, parts):
            run.accepted.append(parts)
            return [f"{part} is no longer expected" for part in parts]

        monkeypatch.setattr(monitor_client, "fabric", get)
        monkeypatch.setattr(monitor_client, "accept_fabric", accept)
        (tmp_path / "config.toml").write_text(config)
        result = CliRunner().invoke(app, ["fabric", *map(str, words), "--config", f"{tmp_path}/config.toml"])
        lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
        if isinstance(result.exception, RailwatchError):
            return 2, [*lines, str(result.exception)]
        assert isinstance(result.exception, SystemExit | None), result.exception
        return result.exit_code, json.loads(result.stdout) if "--json" in words else lines

    run.accepted = []
    return run


def test_show_lists_the_tiers_and_the_faulty_links(fabric):
    status, lines = fabric(replace(troubled(), nvlink_domains={"rack1": "node[1-2]"}), "show")
    assert (status, lines[0]) == (
        1,
        "Fabric: 4 switches, 8 links: 1 down, 1 with errors, 6 up; swept 12 s ago",
    )
    assert {"leaf2 up 1 of 2 50% 25% node[1-2]", "Spines (tier 1): 2", "rack1 node[1-2]"} <= set(lines)
    assert lines[-2:] == [
        "leaf2:41 to spine1:2 down (expected 4xNDR) ? ?",
        "node2/mlx5_1:1 to leaf1:2 errors 4xNDR 10% 120 noisy",
    ]
    document = fabric(troubled(), "show", "--json")[1]
    assert {"name": "spine1", "tier": 1}.items() <= document["switches"][2].items()
    down = {"a": "leaf2", "a_port": 41, "b": "spine1", "b_port": 2, "state": "down"}
    assert any(down.items() <= link.items() for link in document["links"])


def test_a_large_fabric_shows_its_worst_switches_and_counts_the_rest(fabric):
    report = report_of(leaves=990, spines=10)
    report.switches[700].uplinks_lost = 0.1
    lines = fabric(report, "show")[1]
    assert len(lines) < 70 and lines[4].startswith("leaf701 ")
    assert any("Left out 950 switches: 950 up" in line for line in lines)
    assert len(fabric(report, "show", "--limit", 0)[1]) > 1000


def test_separate_planes_are_listed(fabric):
    report = report_of()
    assert not any("Planes" in line for line in fabric(report, "show")[1])
    report.links = [link for link in report.links if link.a[-1] == link.b[-1]]
    assert fabric(report, "show")[1][-2:] == ["2 switches leaf1, spine1", "2 switches leaf2, spine2"]


def test_a_name_shows_its_ports_and_gives_their_status(fabric):
    status, lines = fabric(troubled(), "show", "spine2")
    assert (status, lines[-2:]) == (0, ["1 leaf1:42 up 4xNDR 90% 0", "2 leaf2:42 up 4xNDR 25% 0"])
    assert fabric(troubled(), "show", "0x0000000000010002")[1][1:] == lines[1:]
    assert lines[0] == "Fabric: spine2 has 2 links: 2 up; swept 12 s ago"
    status, lines = fabric(troubled(), "show", "node2")
    assert (status, lines[-2]) == (1, "node2/mlx5_1:1 leaf1:2 errors 4xNDR 10% 120 noisy")
    assert "no switch or node 'spin2': did you mean 'spine2'?" in fabric(troubled(), "links", "spin2")[1][0]


def test_an_ethernet_switchs_port_has_its_own_name(fabric):
    report = report_of(changes={"node1/mlx5_1:1 to leaf1:1": {"b_port_name": "Ethernet1/7"}})
    for words in (("show", "leaf1"), ("show", "node1"), ("links",)):
        assert "Ethernet1/7 " in "".join(fabric(report, *words)[1])


def test_links_are_worst_first_then_busiest_and_the_rest_is_counted(fabric):
    lines = fabric(troubled(), "links", "--limit", 3)[1]
    assert [line.split()[0] for line in lines[3:6]] == ["leaf2:41", "node2/mlx5_1:1", "leaf1:42"]
    assert lines[-1] == "Left out 5 links: 5 up. For more, use --limit 0."
    document = fabric(troubled(), "links", "--limit", 3, "--json")[1]
    assert (len(document["links"]), document["left_out"]) == (3, 5)
    assert len(fabric(report_of(leaves=20), "links", "--json")[1]["links"]) == 80


@pytest.mark.parametrize("command", ["show", "links"])
def test_what_is_unknown_or_out_of_date_is_never_a_success(fabric, command):
    def with_one(state):
        return report_of(changes={"leaf1:41 to spine1:1": {"state": state}})

    statuses = {state.value: fabric(with_one(state), command)[0] for state in LinkState}
    assert statuses == {
        "down": 1,
        "flapping": 1,
        "errors": 1,
        "degraded": 1,
        "congested": 0,
        "unknown": 2,
        "up": 0,
    }
    status, lines = fabric(replace(report_of(), is_stale=True, notices=["ibnetdiscover hung"]), command)
    assert status == 2 and "out of date" in lines[0] and lines[1] == "ibnetdiscover hung"
    status, lines = fabric(FabricReport(), command, "leaf1")
    assert (status, lines[0]) == (2, "The fabric is unknown.") and "monitor.fabric_poll_s" in lines[1]


def test_with_no_monitor_a_file_gives_the_cabling_and_no_state(fabric, tmp_path):
    (path := tmp_path / "saved").write_text(SAVED)
    gone = RailwatchError("no monitor")
    assert "give --fabric FILE" in fabric(gone, "show")[1][0]
    for answer in (gone, FabricReport()):
        status, document = fabric(answer, "show", "--json", config=f'fabric = "{path}"')
        assert (status, [each["state"] for each in document["switches"] + document["links"]]) == (
            2,
            ["unknown"] * 2,
        )
    status, lines = fabric(report_of(), "links", "--fabric", path)
    assert (status, lines[-1]) == (2, "node1/mlx5_0:1 to leaf1:1 unknown 4xEDR")


def test_a_file_with_no_switch_is_named(fabric, tmp_path):
    (path := tmp_path / "saved").write_text('Ca\t1 "H-0000000000000010"\t\t# "node1 mlx5_0"\n')
    status, (error,) = fabric(None, "show", "--fabric", path)
    assert status == 2 and f"{path}: lists no switch" in error


def test_the_public_capture_has_31_leaves_and_9_spines(fabric):
    path = needs.capture("topology/topograph-ndr.ibnetdiscover")
    assert {"Leaves (tier 0): 31", "Spines (tier 1): 9"} <= set(fabric(None, "show", "--fabric", path)[1])


def test_accept_changes_nothing_unless_it_is_told_what(fabric):
    status, lines = fabric(troubled(), "accept")
    assert (
        status == 2
        and lines[1].startswith("leaf2:41 to spine1:2 down")
        and "nothing was accepted" in lines[2]
    )
    assert [fabric(troubled(), "accept", *words)[0] for words in ([""], ["leaf1", "--all"])] == [2, 2]
    assert fabric.accepted == []
    assert fabric(None, "accept", "leaf2:41") == (0, ["Accepted 1 change:", "leaf2:41 is no longer expected"])
    assert fabric(None, "accept", "--all", "--json") == (0, {"changes": []})
    assert fabric.accepted == [["leaf2:41"], []]


def test_a_switchs_name_stays_text(fabric):
    report = troubled()
    report.switches[0].name = report.links[0].b = "[red]\x1b[2Jleaf"
    for command in ("show", "links"):
        text = "".join(fabric(report, command)[1])
        assert "[red] [2Jleaf" in text and "\x1b" not in text


def test_the_status_line_is_out_of_date_without_the_monitor():
    snapshot = Snapshot(unix_s=130, connected=True, fabric=summarize(report_of(), 100))
    assert status_line(snapshot) == "Fabric: 4 switches, 8 links: 8 up; swept 42 s ago"
    assert "out of date" in status_line(Snapshot(connected=True, monitor_silent=True, fabric=snapshot.fabric))
    assert status_line(Snapshot()) == ""


def test_a_links_end_selects_that_link(fabric):
    for end in ("leaf2:41", "spine1:2"):
        status, lines = fabric(troubled(), "links", end)
        assert (status, lines[3:]) == (1, ["leaf2:41 to spine1:2 down (expected 4xNDR)"])
        assert fabric(troubled(), "show", end) == (status, lines)
    assert fabric(troubled(), "links", "leaf2:9")[1] == ["no link is known at port '9' of 'leaf2'"]


def test_a_dead_spines_links_do_not_hide_a_bad_cable(fabric):
    changes = {f"leaf{n}:41 to spine1:{n}": {"state": LinkState.DOWN} for n in range(1, 121)}
    changes["leaf7:42 to spine2:7"] = {"state": LinkState.ERRORS}
    report = report_of(leaves=120, changes=changes)
    report.switches[120].state = "down"
    assert [line.split()[0] for line in fabric(report, "links")[1][3:5]] == ["leaf7:42", "leaf1:41"]
    assert any(line.startswith("leaf7:42") for line in fabric(report, "show")[1])
    assert summarize(report, 0).worst[0].a == "leaf7"


def test_uplinks_that_no_sweep_has_seen_are_not_counted_as_none_up(fabric):
    changes = {
        "leaf1:41 to spine1:1": {"state": LinkState.DOWN},
        "leaf1:42 to spine2:1": {"state": LinkState.UNKNOWN},
    }
    assert any("? of 2, 1 down" in line for line in fabric(report_of(changes=changes), "show")[1])


def test_up_sweeps_if_the_config_says_so():
    for poll_s in (0, 30):
        given = Config(monitor=MonitorConfig(fabric_poll_s=poll_s))
        assert up.config_for(given, True, None).monitor.fabric_poll_s == poll_s
