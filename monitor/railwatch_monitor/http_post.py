"""One POST to a site's service, under a time limit for the whole exchange."""

import email.utils
import os
import time
import urllib.request
from collections.abc import Mapping
from urllib.parse import urlsplit

from railwatch.util.text import clean

TIMEOUT_S = 30.0
# The statuses which mean that the service will never take this body.
_REJECTIONS = (400, 413, 422)
# A mistaken header must not hold back pages for longer.
_LONGEST_WAIT_S = 900.0
_MAX_HEADER_BYTES = 1 << 16


class PostFailed(Exception):
    """Its text never has the URL, which is a secret."""


class Rejected(PostFailed):
    """The service refuses this body, and may take the next."""


class Unanswered(PostFailed):
    """The service may have taken the body, and did not say so in time."""


class Throttled(PostFailed):
    """The service has refused, with a Retry-After header."""

    def __init__(self, status: int, wait_s: float) -> None:
        super().__init__(f"HTTP status {status}, with Retry-After {wait_s:.0f} s")
        self.wait_s = wait_s


async def post(url: str, body: object, headers: Mapping[str, str]) -> None:
    """Raises PostFailed unless the status is 2xx. The response's body, which may be endless, is not read."""
    # Loading it takes 6 MiB, which a monitor with no webhook need not pay.
    import aiohttp
    import yarl

    timeout = aiohttp.ClientTimeout(total=TIMEOUT_S, connect=TIMEOUT_S / 3)
    try:
        # As it was typed, since a service may have signed it.
        target = yarl.URL(url, encoded=True)
        async with (
            aiohttp.ClientSession(timeout=timeout, max_field_size=_MAX_HEADER_BYTES) as session,
            # Following a redirect would turn the POST into a GET, which succeeds and pages no one.
            session.post(
                target, json=body, headers=headers, allow_redirects=False, proxy=_proxy_for(url)
            ) as response,
        ):
            status = response.status
            wait_s = retry_after_s(response.headers.get("Retry-After", ""), time.time())
    except aiohttp.ConnectionTimeoutError:
        raise PostFailed("the connection timed out") from None
    except TimeoutError:
        raise Unanswered(f"no HTTP response within {TIMEOUT_S:.0f} s") from None
    except aiohttp.ClientConnectorError as error:
        cause = error.os_error
        # asyncio's text for these is "Connect call failed", which does not say why.
        why = os.strerror(cause.errno) if cause.errno and isinstance(cause, ConnectionError) else str(cause)
        raise PostFailed(clean(f"cannot connect to {error.host}:{error.port}: {why}", 200)) from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise PostFailed(f"no valid HTTP response ({type(error).__name__})") from None
    if status in _REJECTIONS:
        raise Rejected(f"HTTP status {status}")
    if not 200 <= status < 300:
        if wait_s:
            raise Throttled(status, wait_s)
        raise PostFailed(f"HTTP status {status}")


def _proxy_for(url: str) -> str | None:
    """aiohttp's own use of the environment would also send the logins in `.netrc`."""
    parts = urlsplit(url)
    if urllib.request.proxy_bypass(parts.netloc):
        return None
    return urllib.request.getproxies().get(parts.scheme)


def retry_after_s(header: str, now_unix_s: float) -> float:
    """The header is a number of seconds or a date (RFC 9110, 10.2.3). Zero if it is neither."""
    try:
        if header.isdecimal():
            wait_s = float(header)
        else:
            wait_s = email.utils.parsedate_to_datetime(header).timestamp() - now_unix_s
    except (ValueError, OverflowError):
        return 0.0
    return min(max(wait_s, 0.0), _LONGEST_WAIT_S)
