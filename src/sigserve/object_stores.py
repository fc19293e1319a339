"""Clients of S3, GCS and the like. Credentials and endpoints come from each store's environment variables."""

from __future__ import annotations

import functools
import os
from datetime import timedelta
from typing import Any

from sigserve.errors import Code, SigserveError
from sigserve.text import one_line, shorten


def split(url: str) -> tuple[str, str]:
    """The bucket's URL, and the key."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return f"{scheme}://{bucket}", key


@functools.cache
def client(bucket_url: str, fault: type[SigserveError], retries: int, retry_seconds: int) -> Any:
    """Raises `fault` if there can be none."""
    try:
        from obstore import store
    except ImportError as error:
        raise fault(
            f"{bucket_url} is an object store, which needs the extra `stores`. Install sigserve[stores].",
            Code.UNIMPLEMENTED,
        ) from error
    options: dict[str, Any] = {}
    endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT") or ""
    # The stock server's names for these.
    if bucket_url.startswith("s3") and not endpoint and (endpoint := os.environ.get("S3_ENDPOINT", "")):
        scheme = "http" if os.environ.get("S3_USE_HTTPS") == "0" else "https"
        endpoint = options["endpoint"] = endpoint if "://" in endpoint else f"{scheme}://{endpoint}"
    transport: Any = {"connect_timeout": timedelta(seconds=5), "timeout": timedelta(seconds=60)}
    # A bucket is reached over plain HTTP only where the operator has named such an endpoint.
    transport["allow_http"] = not bucket_url.startswith("https://")
    patience: Any = {"max_retries": retries, "retry_timeout": timedelta(seconds=retry_seconds)}
    try:
        return store.from_url(bucket_url, client_options=transport, retry_config=patience, **options)
    except Exception as error:
        raise fault(f"{bucket_url} cannot be opened: {reason(error)}", Code.INVALID_ARGUMENT) from error


def reason(error: BaseException) -> str:
    return one_line(shorten(str(error).partition("\n")[0], 400))
