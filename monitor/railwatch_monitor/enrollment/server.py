"""Answers `railwatch-enroll` over HTTPS, and keeps the pods' ConfigMap up to date."""

import asyncio
import contextlib
import logging
import ssl
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from http import HTTPStatus

from aiohttp import web
from aiohttp.http import HttpProcessingError

from railwatch.errors import RailwatchError
from railwatch.identity import certificates, enroll
from railwatch.util.addresses import HostPort
from railwatch_monitor.enrollment.cluster import Cluster
from railwatch_monitor.enrollment.policy import Denied, grant_for
from railwatch_monitor.enrollment.settings import Settings
from railwatch_monitor.enrollment.volume import Volume

log = logging.getLogger(__name__)

# Our choices. Any pod can send a request, so only a few at a time may reach the API server.
_REVIEWS_AT_ONCE = 8
# Each certificate leaves a file on the monitor's volume, which one node must not be able to fill.
MOST_PER_HOUR = 10
_PUBLISH_EVERY_S = 60.0
_PUBLISH_RETRY_S = 5.0


def _is_our_error(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for each request that is not HTTP, and any pod can send one."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


logging.getLogger("aiohttp.server").addFilter(_is_our_error)


class Server:
    def __init__(self, settings: Settings, volume: Volume, cluster: Cluster) -> None:
        self._settings = settings
        self._volume = volume
        self._cluster = cluster
        self._reviews = asyncio.Semaphore(_REVIEWS_AT_ONCE)
        # So that waiting requests do not all poll the volume's lock.
        self._turn = asyncio.Lock()
        self._issued_s: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=MOST_PER_HOUR))

    @contextlib.asynccontextmanager
    async def listening(self, host: str | None, port: int) -> AsyncIterator[HostPort]:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._volume.monitor / "tls.crt", self._volume.monitor / "tls.key")
        app = web.Application(client_max_size=enroll.MAX_BODY_BYTES)
        app.router.add_post(enroll.PATH, self._answer)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, handler_cancellation=True)
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port, ssl_context=context).start()
            yield HostPort(*runner.addresses[0][:2])
        finally:
            await runner.cleanup()

    async def keep_published(self) -> None:
        """It repeats, since a command's update may have failed, or a tool may have reset the ConfigMap."""
        while True:
            try:
                async with self._turn, self._volume.opened() as authority:
                    await self._cluster.publish(self._volume.trust_files(authority))
            except (RailwatchError, OSError) as error:
                log.warning("%s (trying again)", error)
                await asyncio.sleep(_PUBLISH_RETRY_S)
            else:
                await asyncio.sleep(_PUBLISH_EVERY_S)

    async def _answer(self, request: web.Request) -> web.Response:
        try:
            return web.Response(text=await self._certificate_for(request))
        except Denied as error:
            log.warning("refused a certificate to %s: %s", request.remote, error)
            return web.Response(status=HTTPStatus.FORBIDDEN, text=str(error))
        except (RailwatchError, OSError) as error:
            log.warning("cannot give a certificate to %s: %s", request.remote, error)
            return web.Response(status=HTTPStatus.SERVICE_UNAVAILABLE, text=str(error))

    async def _certificate_for(self, request: web.Request) -> str:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme != "Bearer" or not token or not token.isascii():
            raise Denied("the request has no token")
        try:
            key = certificates.key_in_request(await request.read())
        except RailwatchError as error:
            raise Denied(str(error)) from None
        async with self._reviews:
            grant = grant_for(await self._cluster.review(token), self._settings)
        async with self._turn, self._volume.opened() as authority:
            issued_s = self._issued_s[grant.holder]
            if len(issued_s) == MOST_PER_HOUR and time.monotonic() - issued_s[0] < 3600:
                raise RailwatchError(f"{grant.holder} has had {MOST_PER_HOUR} certificates in the last hour")
            certificate = self._volume.enroll(authority, grant, key)
            issued_s.append(time.monotonic())
        log.info("gave %s a certificate, at the request of %s", grant.holder, request.remote)
        return certificate
