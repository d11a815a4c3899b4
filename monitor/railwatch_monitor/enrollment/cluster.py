"""The authority's calls to the API server."""

from lightkube import AsyncClient
from lightkube.models.authentication_v1 import TokenReviewSpec, TokenReviewStatus
from lightkube.resources.authentication_v1 import TokenReview
from lightkube.resources.core_v1 import ConfigMap
from lightkube.types import PatchType

from railwatch.schedulers.kubernetes.api import calling
from railwatch_monitor.enrollment.settings import Settings


class Cluster:
    def __init__(self, client: AsyncClient, settings: Settings) -> None:
        self._client = client
        self._audience = settings.audience
        self._name = settings.trust_config_map
        self._namespace = settings.namespace

    async def review(self, token: str) -> TokenReviewStatus | None:
        async with calling("review a token"):
            review = TokenReview(spec=TokenReviewSpec(token=token, audiences=[self._audience]))
            return (await self._client.create(review)).status

    async def has_published(self) -> bool:
        async with calling(f"read the ConfigMap {self._name}"):
            found = await self._client.get(ConfigMap, self._name, namespace=self._namespace)
        return "ca.crt" in (found.data or {})

    async def publish(self, files: dict[str, str]) -> None:
        async with calling(f"update the ConfigMap {self._name}"):
            await self._client.patch(
                ConfigMap, self._name, {"data": files}, namespace=self._namespace, patch_type=PatchType.MERGE
            )
