"""Files that `scan --kernel-log` is given."""

from pathlib import Path

import pytest

from railwatch.errors import RailwatchError
from tests.support.roots import xid


async def test_a_file_without_line_ends_is_refused(scanned):
    with pytest.raises(RailwatchError, match="/dev/zero: not a kernel log: line 1 is longer than"):
        await scanned(log=Path("/dev/zero"))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n\r", "\n" + "\0" * 100_000])
async def test_each_line_is_read_whatever_ends_the_one_before(scanned, tmp_path, end):
    lines = ["[    1.500000]" + " quiet" * 20, f"[    2.500000] {xid(79)}", ""]
    (path := tmp_path / "kern.log").write_bytes(end.join(lines).encode())
    assert [fault["evidence"] for fault in (await scanned(log=path))["faults"]] == [[xid(79)]]


@pytest.mark.parametrize(
    ("prefix", "health"),
    [
        ("2027-01-02T05:00:00Z stdout F [ 12.3] ", "unknown"),
        ("E0102 05:00:00.123456 1 foo.go:12] ", "unknown"),
        ("Jan  2 05:00:00 n7 kernel: message repeated 3 times: [ ", "unknown"),
        ("2027-01-02 05:00:00 host=n7 msg=", "unknown"),
        ("[ 12.345678] traps: a[42] trap invalid opcode ip:1 sp:2 error:0 in ", "healthy"),
        ("[ 12.345678] ", "unhealthy"),
    ],
)
async def test_a_fault_behind_an_unknown_prefix_is_neither_a_drain_nor_healthy(
    scanned, tmp_path, prefix, health
):
    (log := tmp_path / "saved.log").write_text(f"{prefix}{xid(79)}\n")
    assert (await scanned(log=log))["health"] == health
