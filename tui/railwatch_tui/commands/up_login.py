"""Lets a user's other commands reach their own `railwatch up` with no options."""

import contextlib
import fcntl
import os
from pathlib import Path

from railwatch import config
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.files.disk import user_state_dir


def default_folder() -> Path:
    return user_state_dir() / "up"


def add_to(settings: Config) -> None:
    """Use the login of the running `up`, if the settings name its broker and have no login of their own.

    Use its cluster name too, unless the settings name another.
    """
    if settings.broker.username is not None:
        return
    with contextlib.suppress(OSError, RailwatchError):
        if _is_locked(default_folder()):
            own = config.load(default_folder() / "railwatch.toml")
            if own.broker.address == settings.broker.address:
                settings.broker = own.broker
                if settings.cluster == Config().cluster:
                    settings.cluster = own.cluster


def _is_locked(folder: Path) -> bool:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
