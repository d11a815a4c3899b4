"""Reads users' files as text, writes files atomically, and finds the state folders."""

import contextlib
import errno
import os
from pathlib import Path

from railwatch.errors import ErrorAbout
from railwatch.util.units import MIB

# The errors of a full or read-only disk. A service keeps running through them.
UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


def read_text(path: Path, limit_bytes: int = 8 * MIB) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit_bytes + 1)
    except OSError as error:
        raise ErrorAbout(path, f"cannot read: {error.strerror}") from None
    if len(data) > limit_bytes:
        raise ErrorAbout(path, f"larger than the limit of {limit_bytes // MIB} MiB")
    if b"\0" in data:
        raise ErrorAbout(path, "not UTF-8 text (is it UTF-16, or compressed?)")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        cause = f"{line}: not UTF-8 text: save the file as UTF-8"
        raise ErrorAbout(path, cause, f"{path}:{cause}") from None


def files_in(folder: Path, pattern: str) -> list[Path]:
    """The regular files in a folder whose names match a glob pattern, sorted."""
    return sorted(path for path in folder.glob(pattern) if path.is_file())


def is_another_file(path: Path, other: Path) -> bool:
    """Whether `path` is a regular file, and not the same file as `other`."""
    return os.path.isfile(path) and not path.samefile(other)


def write_private(path: Path, text: str) -> None:
    """Write a file that was never readable by anyone but its owner."""
    write_whole(path, text, 0o600)


def write_whole(path: Path, text: str, mode: int = 0o666) -> None:
    """Replace a file whole or not at all, so that a full disk leaves no part of one."""
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w", encoding="utf-8") as file:
            file.write(text)
        draft.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None


def write_through_links(path: Path, text: str) -> None:
    """As `write_whole`, but it makes the file's folder, and a symbolic link goes on pointing to the file."""
    real = path.resolve()
    real.parent.mkdir(parents=True, exist_ok=True)
    write_whole(real, text)


def exists(path: Path) -> bool:
    """Unlike `Path.exists`, it raises nothing for a name that is too long or a folder that cannot be read."""
    return os.path.exists(path)


def is_exposed(path: Path) -> bool:
    """Whether every user can read it."""
    real = path.resolve()
    return bool(real.stat().st_mode & 0o004) and all(each.stat().st_mode & 0o001 for each in real.parents)


def user_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "railwatch"


def service_state_dir(service: str) -> Path:
    return Path(f"/var/lib/railwatch-{service}") if os.geteuid() == 0 else user_state_dir() / service
