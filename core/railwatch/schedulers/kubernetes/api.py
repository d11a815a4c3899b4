"""The client for Kubernetes' API server, and its errors in our words."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any, cast

import httpx2
import msgspec
import yaml
from lightkube import ApiError, AsyncClient, ConfigError, KubeConfig

from railwatch.config import KubernetesConfig
from railwatch.errors import RailwatchError
from railwatch.util.text import clean

# Our choice. Kubernetes' own objective is that 99% of calls for one object take under 1 s, and of lists 30 s.
TIMEOUT_S = 10.0
LIST_TIMEOUT_S = 30.0
# Our choice: well within the share of the server that its default flow control gives a service account.
CALLS_AT_ONCE = 16


class Refused(RailwatchError):
    """The API server has answered with an error."""

    def __init__(self, message: str, code: int | None) -> None:
        super().__init__(message)
        self.code = code


def connect(config: KubernetesConfig) -> AsyncClient:
    """With no `kubeconfig`, it uses the pod's service account, or else the user's config."""
    try:
        found = KubeConfig.from_file(config.kubeconfig) if config.kubeconfig else KubeConfig.from_env()
        client = AsyncClient(found, timeout=httpx2.Timeout(LIST_TIMEOUT_S), field_manager="railwatch")
    # lightkube does not check a file's shape before it uses it.
    except (
        ConfigError,
        OSError,
        yaml.YAMLError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        AssertionError,
    ) as error:
        source = config.kubeconfig or "the pod's service account, $KUBECONFIG or ~/.kube/config"
        raise RailwatchError(
            f"cannot get Kubernetes credentials from {source}: {clean(str(error), 200)}. "
            "Set kubernetes.kubeconfig to a file that kubectl accepts"
        ) from None
    # lightkube has no option for a hook.
    client._client._client.event_hooks["response"].append(_keep_events_whole)
    return client


async def _keep_events_whole(response: httpx2.Response) -> None:
    """A watch sends one event a line, with whatever text a user has put in a pod.

    httpx2 would also end a line at U+0085, and refuses one of over 1 MiB. Either would stop the watch.
    """

    async def lines() -> AsyncIterator[bytes]:
        unfinished = b""
        async for chunk in response.aiter_bytes():
            *whole, unfinished = (unfinished + chunk).split(b"\n")
            for line in whole:
                yield line

    cast(Any, response).aiter_lines = lines


@contextlib.asynccontextmanager
async def calling(
    purpose: str, timeout_s: float | None = TIMEOUT_S, ignoring: HTTPStatus | None = None
) -> AsyncIterator[None]:
    """Turns every failure of the calls inside into a RailwatchError. `purpose` is such as "list nodes".

    An answer with the status `ignoring` only ends the block.
    """
    try:
        async with asyncio.timeout(timeout_s):
            yield
    except ApiError as error:
        code = error.status.code
        if code and code == ignoring:
            return
        cause = clean(error.status.message or f"HTTP status {code}", 300)
        if code == HTTPStatus.TOO_MANY_REQUESTS:
            cause = "the API server is throttling requests (HTTP status 429)"
        raise Refused(f"cannot {purpose}: {cause}", code) from None
    except httpx2.HTTPStatusError as error:
        code = error.response.status_code
        raise Refused(f"cannot {purpose}: HTTP status {code} {error.response.reason_phrase}", code) from None
    except (TimeoutError, httpx2.TimeoutException):
        raise RailwatchError(f"cannot {purpose}: the API server did not answer in time") from None
    except (httpx2.HTTPError, ssl.SSLError, OSError, ConfigError, msgspec.DecodeError) as error:
        raise RailwatchError(f"cannot {purpose}: {clean(str(error) or type(error).__name__, 200)}") from None
