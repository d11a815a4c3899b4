"""Brings the broker's folder and each role's up to date with whom the authority has certified and revoked."""

import contextlib
import os
import stat
from pathlib import Path

from railwatch.files.disk import read_text, write_whole
from railwatch.identity import mosquitto
from railwatch.identity.certificates import Authority
from railwatch.identity.holders import PERSONS
from railwatch.runtime import revoked
from railwatch.wire.topics import Topics


def in_homes(folder: Path, name: str) -> list[Path]:
    """The file of that name in each role's, node's and person's folder."""
    return [path for homes in ("*", "nodes/*", f"{PERSONS}/*") for path in folder.glob(f"{homes}/{name}")]


def publish(folder: Path, authority: Authority, topics: Topics) -> None:
    """Changes only files that are out of date, and keeps the site's own lines in Mosquitto's files."""
    listed = revoked.text_of(authority.revoked)
    for config in in_homes(folder, "railwatch.toml"):
        _update(config.with_name(revoked.FILE_NAME), listed)
    broker = folder / "broker"
    authority.write_crl(broker / mosquitto.CRL)
    acl = mosquitto.acl_upgraded(read_text(broker / "acl"), topics)
    acl = mosquitto.acl_with_persons(acl, authority.persons(), topics)
    _update(broker / "acl", mosquitto.acl_with(acl, authority.revoked, topics))
    _update(broker / "mosquitto.conf", mosquitto.config_with_crl(read_text(broker / "mosquitto.conf")))


def _update(path: Path, text: str) -> None:
    if not path.exists():
        write_whole(path, text)
    elif read_text(path) != text:
        # Keep the mode and the owner: a broker may read this file in place, as its own user.
        before = path.stat()
        write_whole(path.resolve(), text, stat.S_IMODE(before.st_mode))
        with contextlib.suppress(PermissionError):
            os.chown(path, before.st_uid, before.st_gid)
