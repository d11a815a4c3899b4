"""Lets a user's other commands reach their own `railwatch up` with no options."""

import contextlib
import fcntl
import os
from pathlib import Path

from railwatch import config
from railwatch.config import BrokerConfig
from railwatch.errors import RailwatchError
from railwatch.files import user_state_dir


def default_folder() -> Path:
    return user_state_dir() / "up"


def added_to(broker: BrokerConfig) -> BrokerConfig:
    """With the login of the running `up`, if that is its broker and no other login is given."""
    if broker.username is None:
        with contextlib.suppress(OSError, RailwatchError):
            if _is_locked(default_folder()):
                own = config.load(default_folder() / "railwatch.toml").broker
                if own.address == broker.address:
                    return own
    return broker


def _is_locked(folder: Path) -> bool:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
