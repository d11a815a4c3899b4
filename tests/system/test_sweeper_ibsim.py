"""The Sweeper, with real OpenSM and infiniband-diags over ibsim."""

import pytest

from railwatch_monitor.sweeper import Sweeper
from tests.support import ibsim

pytestmark = [pytest.mark.hosts, pytest.mark.waits]

LEAF1, LEAF2, LEAF3, SPINE1 = 0x1001, 0x1002, 0x1003, 0x1101
PORT_COUNTERS = 0x12


@pytest.fixture
def fabric(tmp_path, monkeypatch):
    with ibsim.running(tmp_path / "ibsim", ibsim.two_tiers()) as simulator:
        monkeypatch.setenv("PATH", simulator.path)
        yield simulator


@pytest.fixture
def sweeper(tmp_path):
    return Sweeper(root=tmp_path)


def names(sweep):
    return {link.name for link in sweep.fabric.links}


async def test_the_public_capture_is_read_whole(tmp_path, monkeypatch, sweeper):
    with ibsim.running(tmp_path / "ibsim") as simulator:
        monkeypatch.setenv("PATH", simulator.path)
        sweep = await sweeper.sweep()
    assert (len(sweep.fabric.switch_names), len(sweep.fabric.cables)) == (40, 1114)
    assert len(sweep.data) == 40 * 65
    assert (sweep.errors, sweep.unread, sweep.is_partial, sweep.notices) == ({}, set(), False, ())


async def test_counters_are_read_exactly_and_never_cleared(fabric, sweeper):
    fabric.set_counter(LEAF2, 3, 1)
    fabric.set_counter(LEAF2, 4, 65535, "PortRcvErrors")
    fabric.set_counter(LEAF3, 2, 2**60, "PortXmitData", "PortCountersExtended")
    first = await sweeper.sweep()
    assert first.errors == {(LEAF2, 3): {"symbol_error": 1}, (LEAF2, 4): {"port_rcv_errors": 65535}}
    assert 0 <= first.data[LEAF3, 2].sent_bytes - 2**62 < 10**5
    second = await sweeper.read_errors()
    assert (second.errors, second.data) == (first.errors, {})
    assert second.fabric is first.fabric
    assert (await sweeper.sweep()).data[LEAF3, 2].sent_bytes >= 2**62


async def test_what_is_unplugged_is_missing_from_a_whole_sweep(fabric, sweeper):
    whole = names(await sweeper.sweep())
    fabric.unlink(LEAF2, 3)
    sweep = await sweeper.sweep()
    assert (whole - names(sweep), sweep.is_partial, sweep.notices) == ({"leaf2:3 to spine1:3"}, False, ())
    fabric.relink(LEAF2, 3)
    fabric.remove_switch(SPINE1)
    sweep = await sweeper.sweep()
    assert whole - names(sweep) == {name for name in whole if "spine1" in name}
    assert (sweep.is_partial, sweep.unread) == (False, set())
    fabric.restore_switch(SPINE1)
    assert names(await sweeper.sweep()) == whole


@pytest.mark.parametrize("redirection", ["", "2>&1"])
async def test_a_switch_that_drops_packets_makes_a_partial_sweep(fabric, sweeper, redirection):
    for tool in ibsim.TOOLS:
        (fabric.bin / tool).write_text(f"{(fabric.bin / tool).read_text().rstrip()} {redirection}\n")
    fabric.drop_packets(LEAF3)
    sweep = await sweeper.sweep()
    assert sweep.is_partial
    assert LEAF3 not in sweep.fabric.switch_names
    assert sweep.unanswered == {(spine, port) for spine in (SPINE1, SPINE1 + 1) for port in (5, 6)}
    assert "spine1 port 5" in sweep.notices[0]


async def test_a_switch_that_drops_only_counter_queries_is_unread(fabric, sweeper):
    fabric.set_counter(LEAF2, 3, 7)
    fabric.set_counter(LEAF3, 3, 9)
    fabric.drop_packets(LEAF3, attribute=PORT_COUNTERS)
    sweep = await sweeper.sweep()
    assert (sweep.unread, sweep.errors) == ({LEAF3}, {(LEAF2, 3): {"symbol_error": 7}})
    assert any("counters of leaf3." in notice for notice in sweep.notices)


async def test_the_sites_thresholds_do_not_hide_a_count(fabric, sweeper, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/error_thresholds").write_text("SymbolErrorCounter=100\n")
    (fabric.bin / "ibqueryerrors").rename(tmp_path / "query")
    mount = f"mount --bind {tmp_path}/site /etc/infiniband-diags"
    script = f"""exec unshare --mount sh -c '{mount} && exec "$0" "$@"' {tmp_path}/query "$@" """
    (fabric.bin / "ibqueryerrors").write_text(f"#!/bin/sh\n{script}\n")
    (fabric.bin / "ibqueryerrors").chmod(0o755)
    fabric.set_counter(LEAF2, 3, 7)
    assert (await sweeper.sweep()).errors == {(LEAF2, 3): {"symbol_error": 7}}
