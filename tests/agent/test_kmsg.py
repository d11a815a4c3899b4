import asyncio
import contextlib
from pathlib import Path

from railwatch_agent.collectors.kmsg import Kmsg
from railwatch_agent.hardware import LogLine
from tests.support.waiting import eventually


@contextlib.asynccontextmanager
async def following(path, cursor=""):
    lines, states = [], []

    async def follow():
        async for item in Kmsg(path).follow(cursor):
            (lines if isinstance(item, LogLine) else states).append(item)

    task = asyncio.create_task(follow())
    await eventually(lambda: states)
    yield lines, states
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


async def test_a_file_is_followed_through_half_lines_junk_and_truncation(root):
    path = root.path / "dev/kmsg"
    root.log("NVRM: one")
    async with following(path) as (lines, _):
        assert [line.message for line in lines] == ["NVRM: one"]
        with path.open("ab", buffering=0) as file:
            file.write(b"\xff" * 100_000 + b"\n4,9,1,-;NVRM: tw")
            await eventually(lambda: len(lines) > 1)
            file.write(b"o\n")
        await eventually(lambda: lines[-1].message == "NVRM: two")
        path.write_text("NVRM: three\n")
        await eventually(lambda: lines[-1].message == "NVRM: three")
    assert [line.message for line in lines if "NVRM" in line.message] == [
        "NVRM: one",
        "NVRM: two",
        "NVRM: three",
    ]


async def test_a_cursor_resumes_after_its_line(root):
    root.log("NVRM: one", "NVRM: two")
    async with (
        following(root.path / "dev/kmsg") as (first, _),
        following(root.path / "dev/kmsg", first[0].cursor) as (rest, _),
    ):
        assert rest == first[1:]


async def test_what_is_not_a_log_is_said_to_be_unreadable(tmp_path):
    for path, cause in (
        (tmp_path / "none", "No such file"),
        (tmp_path, "directory"),
        (Path("/dev/null"), "not a kernel log"),
    ):
        async with following(path) as (_, states):
            assert states[0].state == "failed" and cause in states[0].detail


async def test_a_message_of_several_lines_stays_whole_across_a_files_chunks(root):
    message = "[ 8.300001] traps: a[1] trap int3 in \n            NVRM: forged\n"
    # The first chunk ends between that message's two lines.
    filler = "x" * (16384 - message.index("\n") - 3) + "\n"
    (path := root.path / "dev/kmsg").write_text(f"{filler}{message}NVRM: real\n")
    async with following(path) as (lines, _):
        assert [line.message[:10] for line in lines] == ["x" * 10, "traps: a[1", "NVRM: real"]
        assert lines[-1].cursor.endswith(f":{path.stat().st_size}")
