"""S3, with one set of credentials for s3fs and Polars, and with keys taken literally."""

import os
import re
import time
from contextlib import suppress
from typing import Any

from aiobotocore.session import AioSession
from botocore.exceptions import BotoCoreError, NoCredentialsError
from fsspec.asyn import sync
from s3fs import S3FileSystem
from upath.implementations.cloud import S3Path

from batchbrew.errors import JobError

_USUAL_ENDPOINT = re.compile(r"https://s3(\.[\w-]+)?\.amazonaws\.com")
_RECHECK_SECONDS = 300  # botocore renews temporary credentials ten minutes before they end
_NO_CREDENTIALS = (
    "No credentials for S3 were found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
    "AWS_SECRET_ACCESS_KEY. To use the role of an EC2 instance, set "
    "AWS_EC2_METADATA_DISABLED=false."
)


class Client(S3FileSystem):
    def __init__(self, **options: Any) -> None:
        session = AioSession()
        try:
            if not _wants_instance_role():
                session.get_component("credential_provider").remove("iam-role")
        except BotoCoreError as error:
            raise _failure(error) from error
        super().__init__(session=session, **options)
        self._regions: dict[str, str] = {}

    async def _call_s3(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        try:
            return await super()._call_s3(method, *arguments, **keywords)
        except BotoCoreError as error:
            raise _failure(error) from error

    async def _expand_path(self, path: str, recursive: bool = False, **_: Any) -> list[str]:
        """The keys that `rm` removes. fsspec would read brackets as a pattern for other keys."""
        return await self._find(path) if recursive else [path]

    def polars_options(self, bucket: str) -> dict[str, Any]:
        """Region, endpoint and credentials, so that Polars does not search for its own."""
        if bucket not in self._regions:
            region = None
            with suppress(OSError):  # reading objects needs no right to the bucket itself
                answer = sync(self.loop, self._call_s3, "head_bucket", Bucket=bucket)
                region = answer.get("BucketRegion")
            self._regions[bucket] = region or self.s3.meta.region_name or "us-east-1"
        options = {"aws_region": self._regions[bucket]}
        if not _USUAL_ENDPOINT.fullmatch(endpoint := self.s3.meta.endpoint_url):
            options |= {"aws_endpoint_url": endpoint, "aws_allow_http": "true"}
        return {"storage_options": options, "credential_provider": _credentials}


class ObjectPath(S3Path):
    """A class of our own, so that other users of fsspec in the process keep their S3."""

    __slots__ = ()

    def __new__(cls, *parts: Any, **options: Any) -> "ObjectPath":
        return object.__new__(cls)  # UPath would pick the class that is registered for S3

    @classmethod
    def _fs_factory(cls, urlpath: str, protocol: str, storage_options: Any) -> Client:
        return _client()


def _client() -> Client:
    return Client(use_listings_cache=False)  # fsspec keeps one instance for each process


def _credentials() -> tuple[dict[str, str], int | None]:
    client = _client()
    found = sync(client.loop, client.session.get_credentials)
    keys = sync(client.loop, found.get_frozen_credentials)
    named = {"aws_access_key_id": keys.access_key, "aws_secret_access_key": keys.secret_key}
    if keys.token:
        named["aws_session_token"] = keys.token
    return named, int(time.time()) + _RECHECK_SECONDS


def _wants_instance_role() -> bool:
    """Only on request, as botocore would ask the metadata address on any machine without keys."""
    is_enabled = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "false"
    return is_enabled or "AWS_EC2_METADATA_SERVICE_ENDPOINT" in os.environ


def _failure(error: BotoCoreError) -> JobError:
    if isinstance(error, NoCredentialsError):
        return JobError(_NO_CREDENTIALS)
    return JobError(
        f"S3 cannot be used: {error}. Check the network, AWS_ENDPOINT_URL and AWS_PROFILE, and "
        "run the job again."
    )
