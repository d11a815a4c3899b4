"""Sends incidents over HTTP, and the heartbeat whose absence tells of the monitor's death."""

import asyncio
import hashlib
import http.client
import itertools
import json
import logging
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from urllib.parse import urlsplit

from railwatch.addresses import require_url
from railwatch.cluster import pages
from railwatch.config import WebhookConfig
from railwatch.errors import RailwatchError
from railwatch.files import MIB, read_text
from railwatch.tasks import wait_up_to
from railwatch.text import clean
from railwatch_monitor.post import Event, Post

log = logging.getLogger(__name__)

HEARTBEAT_S = 60.0
_TIMEOUT_S, _LONGEST_RETRY_S = 10.0, 30.0
# It will never take this body, which would hold up all after it.
_REJECTIONS = (400, 413, 422)
# Slack takes one message a second.
_GAPS_S = {"slack": 1.0}


class _Refused(Exception):
    def __init__(self, cause: str, for_good: bool = False) -> None:
        super().__init__(cause)
        self.for_good = for_good


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would turn the POST into a GET, which succeeds and pages no one."""

    def redirect_request(self, *_: object) -> None:
        return None


def _post(url: str, body: object, headers: dict[str, str]) -> None:
    request = urllib.request.Request(
        url, json.dumps(body).encode(), {"Content-Type": "application/json"} | headers
    )
    try:
        urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_S).close()
    except urllib.error.HTTPError as error:
        error.close()
        raise _Refused(f"it answers with status {error.code}", error.code in _REJECTIONS) from None
    except (OSError, http.client.HTTPException) as error:
        raise _Refused(clean(str(getattr(error, "reason", error)), 100)) from None


class Webhook:
    def __init__(self, config: WebhookConfig) -> None:
        self.config, self._url = config, config.url
        # Its URL is a secret, so it is known by a digest, and shown by its host.
        digest = hashlib.sha256(f"{config.kind} {config.url}".encode()).hexdigest()[:6]
        self.name = f"{config.kind} at {require_url(config.url)} ({digest})"
        if config.kind == "alertmanager" and not urlsplit(config.url).path.endswith("/alerts"):
            self._url = f"{config.url.rstrip('/')}/api/v2/alerts"
        token = read_text(config.token_file, MIB).strip() if config.token_file else ""
        if not (token.isascii() and token.isprintable()):
            raise RailwatchError(f"{config.token_file}: a token is one line of ASCII")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        # Why the last try failed, and why it is taken to be unable to page.
        self.tries, self.refusal, self.trouble = 0, "", ""

    def wants(self, was_critical: bool) -> bool:
        return was_critical or self.config.severity == "warning"

    async def deliver(self, post: Post, still_open: Callable[["Webhook"], list[Event]]) -> None:
        kind, queue, refresh_s, failures = self.config.kind, post.queues[self.name], 0.0, 0
        while True:
            letters = list(itertools.islice(queue.values(), pages.BATCH[kind]))
            events = [letter.event for letter in letters]
            if not letters and kind == "alertmanager" and time.monotonic() >= refresh_s:
                events, refresh_s = still_open(self), time.monotonic() + pages.REFRESH_S
            if not events:
                await wait_up_to(post.news[self.name], pages.REFRESH_S)
                continue
            try:
                await asyncio.to_thread(
                    _post, self._url, pages.body(kind, events, time.time()), self._headers
                )
                self.tries, self.refusal, self.trouble, failures = self.tries + 1, "", "", 0
            except _Refused as refusal:
                if str(refusal) != self.refusal:
                    log.warning("the webhook %s: %s", self.name, refusal)
                self.tries, self.refusal, failures = self.tries + 1, str(refusal), min(failures + 1, 10)
                # One body that it rejects says little about the next.
                self.trouble = self.refusal * (not refusal.for_good or failures > 2)
                if not refusal.for_good:
                    await asyncio.sleep(min(_LONGEST_RETRY_S, 2.0 ** (failures - 1)))
                    continue
                post.dropped[self.name] += len(letters)
            for letter in letters:
                post.done(self.name, letter)
            await asyncio.sleep(_GAPS_S.get(kind, 0))


class Heartbeat:
    def __init__(self, url: str, cluster: str) -> None:
        self._url, self._cluster, self.trouble = url, cluster, ""

    async def beat(self, can_page: Callable[[], bool]) -> None:
        """It also stops while the monitor lives and cannot page."""
        while True:
            if can_page():
                try:
                    await asyncio.to_thread(_post, self._url, {"cluster": self._cluster}, {})
                    self.trouble = ""
                except _Refused as refusal:
                    self.trouble = str(refusal)
            await asyncio.sleep(HEARTBEAT_S)
