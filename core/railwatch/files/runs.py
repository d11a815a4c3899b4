"""What the reports of all runs have in common, and how a report is saved."""

import contextlib
import json
import tempfile
from pathlib import Path

import msgspec

from railwatch.errors import RailwatchError
from railwatch.files.disk import user_state_dir, write_whole


class RunReport(msgspec.Struct, kw_only=True):
    """The first fields of the report of a probe, a traffic run or a check. `--json` prints the report."""

    format: int = 1
    id: str
    title: str
    simulated: bool

    @property
    def exit_status(self) -> int:
        """0 if the run passed, 1 if it found a failure, and 2 if it could not tell."""
        raise NotImplementedError

    def attachments(self) -> dict[str, str]:
        """The text of each file to save beside the report, by suffix."""
        return {}

    def to_json(self) -> str:
        return json.dumps(msgspec.to_builtins(self), indent=2) + "\n"


def save(report: RunReport) -> Path:
    """Saves in the user's state folder or, if that cannot be written, in a new temporary folder."""
    folder = user_state_dir() / "runs"
    try:
        return _save_in(folder, report)
    except OSError as error:
        with contextlib.suppress(OSError):
            return _save_in(Path(tempfile.mkdtemp(prefix="railwatch-run-")), report)
        raise RailwatchError(f"{folder}: cannot save the run: {error.strerror}") from None


def _save_in(folder: Path, report: RunReport) -> Path:
    path = folder / f"{report.id}.json"
    folder.mkdir(parents=True, exist_ok=True)
    write_whole(path, report.to_json())
    for suffix, text in report.attachments().items():
        write_whole(path.with_suffix(suffix), text)
    return path
