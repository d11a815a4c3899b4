"""railwatch job why PATH: a verdict from files alone. It imports nothing that needs a cluster."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from railwatch.jobs.diagnosis import file_verdict, job_files
from railwatch.jobs.diagnosis.job_files import JobFiles
from railwatch.util.text import counted
from railwatch.wire.verdicts import FailureClass, JobVerdict
from railwatch_tui.commands import output
from railwatch_tui.text.jobs import lines
from railwatch_tui.text.jobs import verdict as text


class FilesRead(Struct):
    logs: int = 0
    dumps: int = 0
    # Each names a file, and why some or all of it was left out.
    problems: list[str] = []


class FileAnswer(Struct):
    verdict: JobVerdict
    files: FilesRead


def from_files(paths: Sequence[Path], as_json: bool, *problems: str) -> int:
    files = job_files.read(paths)
    files.problems[:0] = problems
    files.require_any()
    verdict = file_verdict.verdict_of(files).filled_in()
    if as_json:
        output.print_json(FileAnswer(verdict, read_of(files)))
    else:
        say(verdict, read_of(files))
    return exit_status(verdict)


def read_of(files: JobFiles) -> FilesRead:
    notes = []
    if survived := files.log.survived:
        notes.append(f"the job went on after an earlier error, which was left out: {survived.evidence}")
    return FilesRead(files.logs, len(files.dumps), [*files.problems, *notes])


def say(verdict: JobVerdict, files: FilesRead, job_id: str = "") -> None:
    # In a pipe a row stays one line, for grep.
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    shown = [*text.heading(verdict, width), *text.details(verdict, width, job_id)]
    if files.logs + files.dumps > 1:
        read = f"Read {counted(files.logs, 'log')} and {counted(files.dumps, 'flight-recorder dump')}."
        shown += lines.paragraph(read, width, "dim")
    output.say(*map(str, shown), *map(str, lines.problems(files.problems, width, most=4)))


def exit_status(verdict: JobVerdict) -> int:
    return {FailureClass.NONE: 0, FailureClass.UNKNOWN: 2}.get(verdict.failure_class, 1)
