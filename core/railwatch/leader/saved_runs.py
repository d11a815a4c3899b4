"""Saves a run's report on the machine that led it."""

import contextlib
import tempfile
from pathlib import Path

from railwatch.errors import RailwatchError
from railwatch.files.disk import user_state_dir, write_whole
from railwatch.wire.runs import RunReport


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
