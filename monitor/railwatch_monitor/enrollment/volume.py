"""The authority's files on the monitor's volume.

ca/ is as `railwatch init` writes it, with readmitted/ added: a file for each revoked node that may enroll
again. monitor/ has the monitor's key and state, and is all that the monitor's container mounts.
"""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator
from pathlib import Path

from railwatch.errors import RailwatchError
from railwatch.files.disk import read_text, write_whole
from railwatch.identity import holders, mosquitto
from railwatch.identity.certificates import Authority, PublicKey
from railwatch.runtime import revoked
from railwatch.util import names
from railwatch.util.text import quoted
from railwatch.wire.topics import Topics
from railwatch_monitor.enrollment.policy import Denied, Grant

_BROKER_PORT = 8883
# Where the chart mounts the broker's volume.
_BROKER_FOLDER = "/var/lib/mosquitto"
_LOCK_POLL_S = 0.02


class Volume:
    def __init__(self, folder: Path, cluster: str) -> None:
        self._folder = folder
        self._cluster = cluster
        self._ca = folder / "ca"
        self._readmitted = self._ca / "readmitted"
        self.monitor = folder / "monitor"

    @property
    def has_authority(self) -> bool:
        return (self._ca / "ca.crt").exists()

    def create(self) -> None:
        """Creates what is missing, and renews the monitor's certificate in its last year."""
        for folder in (self._ca, self._readmitted, self.monitor):
            folder.mkdir(mode=0o700, exist_ok=True)
        if not self.has_authority:
            # It would be an earlier CA's.
            (self.monitor / "tls.key").unlink(missing_ok=True)
        authority = Authority(self._ca, self._cluster)
        authority.issue(self.monitor, names.MONITOR, names.MONITOR_HOST)
        self._tell_monitor(authority)

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[Authority]:
        """The server and an administrator's commands take turns, and each reads the files anew."""
        if not self.has_authority:
            raise RailwatchError(f"{self._ca} has no CA: run this in the monitor's pod, with `-c authority`")
        lock = os.open(self._ca, os.O_RDONLY | os.O_DIRECTORY)
        try:
            while not _try_lock(lock):
                await asyncio.sleep(_LOCK_POLL_S)
            yield Authority(self._ca, self._cluster)
        finally:
            os.close(lock)

    def enroll(self, authority: Authority, grant: Grant, key: PublicKey) -> str:
        # Whoever stole a node's key can probably get its tokens too.
        if self._is_barred(authority, grant.holder):
            raise Denied(
                f"{grant.holder} has been revoked. Once the node can be trusted again, run "
                f"`railwatch-authority readmit {grant.holder}` in the monitor's pod"
            )
        return authority.certify(grant.holder, key, grant.hosts)

    def revoke(self, authority: Authority, name: str) -> str:
        """Returns the holder that the name stands for."""
        if name in ("monitor", names.MONITOR, "broker"):
            raise RailwatchError(
                f"the {name.removeprefix('role:')}'s certificate cannot be revoked, because clients do not "
                "read the CRL. To replace it, create a new CA: see docs/guides/install-on-kubernetes.md"
            )
        holder = holders.named(name, authority.nodes(), authority.persons())
        (self._readmitted / holder).unlink(missing_ok=True)
        # The volume has no holder's key, so there is none to delete from this folder.
        authority.revoke(holder, self._folder / "no-keys")
        self._tell_monitor(authority)
        return holder

    def readmit(self, authority: Authority, node: str) -> None:
        if not self._is_barred(authority, names.require_name(node, "node")):
            raise RailwatchError(f"{quoted(node)} is not a revoked node")
        (self._readmitted / node).touch()

    def broker_files(self, authority: Authority) -> dict[str, str]:
        """What any broker needs besides its own key, by file name."""
        topics = Topics(self._cluster)
        acl = mosquitto.acl_with_persons(mosquitto.acl(topics), authority.persons(), topics)
        authority.write_crl(self._ca / mosquitto.CRL)
        return {
            "ca.crt": authority.pem,
            "acl": mosquitto.acl_with(acl, authority.revoked, topics),
            mosquitto.CRL: read_text(self._ca / mosquitto.CRL),
        }

    def trust_files(self, authority: Authority) -> dict[str, str]:
        """What the pods mount. None of it is secret."""
        config = mosquitto.config_with_crl(mosquitto.config(_BROKER_PORT, _BROKER_FOLDER))
        return self.broker_files(authority) | {
            revoked.FILE_NAME: revoked.text_of(authority.revoked),
            "mosquitto.conf": f"{config}persistence_location {_BROKER_FOLDER}/\n",
        }

    def _is_barred(self, authority: Authority, holder: str) -> bool:
        was_revoked = any(entry.holder == holder for entry in authority.revoked)
        return was_revoked and not (self._readmitted / holder).exists()

    def _tell_monitor(self, authority: Authority) -> None:
        write_whole(self.monitor / revoked.FILE_NAME, revoked.text_of(authority.revoked))


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
