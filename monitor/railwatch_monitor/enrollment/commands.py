"""What each command of `railwatch-authority` does."""

import asyncio
import contextlib
import logging
import sys
import tempfile
from pathlib import Path

from railwatch import config
from railwatch.errors import RailwatchError
from railwatch.identity import enroll, holders
from railwatch.identity.certificates import Authority
from railwatch.rpc import monitor_client
from railwatch.util import names
from railwatch_monitor.enrollment import folders
from railwatch_monitor.enrollment.cluster import Cluster
from railwatch_monitor.enrollment.server import Server
from railwatch_monitor.enrollment.settings import Settings
from railwatch_monitor.enrollment.volume import Volume

log = logging.getLogger(__name__)

# By default, a kubelet updates a pod's copy of a ConfigMap every 60 to 90 s.
_BROKER_WAIT_S = 120.0


class Commands:
    def __init__(self, settings: Settings, volume: Volume, cluster: Cluster) -> None:
        self._settings = settings
        self._volume = volume
        self._cluster = cluster

    async def prepare(self) -> None:
        """With a CA on the volume it needs no API server, so that the monitor can start without one."""
        if not self._volume.has_authority and await self._cluster.has_published():
            raise RailwatchError(
                "the monitor's volume has no CA, but the cluster already has one. Restore the volume. Or, to "
                f"create a new CA, remove the data of the ConfigMap {self._settings.trust_config_map}: see "
                "docs/guides/install-on-kubernetes.md"
            )
        self._volume.create()

    async def serve(self) -> None:
        server = Server(self._settings, self._volume, self._cluster)
        async with server.listening(None, enroll.PORT):
            log.info("pods can enroll on port %d", enroll.PORT)
            await server.keep_published()

    async def client_folder(self, person: str | None) -> bytes:
        """With no person, a viewer's."""
        holder = names.VIEWER
        if person is not None:
            holders.require_persons([person])
            holder = names.subject_of_person(person)
        async with self._volume.opened() as authority:
            files = folders.for_client(authority, holder, self._settings)
            await self._publish(authority)
        if self._settings.broker_account:
            await self._wait_for_broker(files)
        else:
            self._remind_of_own_broker()
        return folders.as_tar(files)

    async def broker_folder(self) -> bytes:
        if self._settings.broker_account:
            raise RailwatchError("this release runs its own Mosquitto: to use your broker, set broker.url")
        async with self._volume.opened() as authority:
            return folders.as_tar(folders.for_broker(authority, self._volume, self._settings))

    async def revoke(self, name: str) -> None:
        async with self._volume.opened() as authority:
            holder = self._volume.revoke(authority, name)
            _say(f"Revoked every certificate of {name}. The monitor refuses them from now on.")
            await self._publish(authority)
        _say("The agents and the broker refuse them once their kubelets update the pods, in about 90 s.")
        if names.is_name(holder):
            _say(f"{holder} cannot enroll again until you run `railwatch-authority readmit {holder}`.")
        if not self._settings.broker_account:
            self._remind_of_own_broker()

    async def readmit(self, node: str) -> None:
        async with self._volume.opened() as authority:
            self._volume.readmit(authority, node)
        _say(f"{node} may enroll again. Delete its agent's pod, and the next pod gets a new key.")

    async def _publish(self, authority: Authority) -> None:
        await self._cluster.publish(self._volume.trust_files(authority))

    def _remind_of_own_broker(self) -> None:
        _say("Your broker does not know of this yet: copy the output of `railwatch-authority broker` to it.")

    async def _wait_for_broker(self, files: dict[str, str]) -> None:
        """Until the broker has the new ACL, the live view would connect and show an empty cluster."""
        _say("Waiting until the broker accepts the new certificate, which can take 90 s.")
        with tempfile.TemporaryDirectory() as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text)
            own = config.load(Path(folder, "railwatch.toml"), self._settings.broker_url)
            try:
                async with asyncio.timeout(_BROKER_WAIT_S):
                    while not await _can_read(own):
                        await asyncio.sleep(1)
            except TimeoutError:
                _say("The broker has not accepted it yet. If that lasts, run `railwatch doctor`.")


async def _can_read(own: config.Config) -> bool:
    with contextlib.suppress(RailwatchError):
        return await monitor_client.find(own) is not None
    return False


def _say(text: str) -> None:
    """The standard output is for archives."""
    print(text, file=sys.stderr)
