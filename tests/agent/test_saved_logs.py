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
