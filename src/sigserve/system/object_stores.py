"""Clients of S3, GCS and the like. Credentials and endpoints come from each store's environment variables."""

from __future__ import annotations

import functools
import os
import re
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sigserve.errors import Code, InputError, SigserveError
from sigserve.system import installation
from sigserve.text import one_line, shorten

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta
    from obstore.store import ObjectStore, RetryConfig

_SCHEME = re.compile(r"([a-z][a-z0-9+]+)://")
_CERTIFICATE_FAULT = r"InvalidCertificate\(\s*(?:Other\(\s*OtherError\(\s*)?(\w+)"
_SYSTEM_FAULT = r'Os \{[^}]*message: "([^"]+)"|error: "(failed to lookup address[^"]*)"'


class Object(NamedTuple):
    """An object as it was when it was listed."""

    key: str
    size: int
    tag: str | None
    """Its ETag."""
    changed: float


class Replaced(Exception):
    """An object is no longer the one that was listed."""


def scheme_of(place: str) -> str | None:
    """The `s3` of `s3://bucket/key`. None for a path."""
    found = _SCHEME.match(place)
    return found[1] if found else None


def is_url(place: str) -> bool:
    return scheme_of(place) is not None


def is_store_url(place: str) -> bool:
    """Whether it is in one of the stores that models can be served from."""
    return scheme_of(place) in ("s3", "gs")


def split(url: str) -> tuple[str, str]:
    """The bucket's URL, and the key."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return f"{scheme}://{bucket}", key


def client(bucket_url: str, fault: type[SigserveError], retries: int, retry_seconds: int) -> ObjectStore:
    """Raises `fault` if there can be none."""
    # A program may change these between two calls, and a client reads them only when it is made.
    variables = frozenset(
        item for item in os.environ.items() if item[0].startswith(("AWS_", "S3_", "GOOGLE_", "AZURE_"))
    )
    try:
        return _client(bucket_url, retries, retry_seconds, variables)
    except SigserveError as error:
        raise fault(error.message, error.code) from error


@functools.lru_cache(256)
def _client(bucket_url: str, retries: int, retry_seconds: int, _variables: object) -> ObjectStore:
    try:
        from obstore import store
    except ImportError as error:
        raise InputError(
            f"{bucket_url} is an object store, which needs the extra `stores`. "
            f"Run `{installation.install_command('stores')}`.",
            Code.UNIMPLEMENTED,
        ) from error
    options: dict[str, Any] = {}
    transport: Any = {
        "connect_timeout": timedelta(seconds=5),
        "timeout": timedelta(seconds=60),
        # A bucket is reached over plain HTTP only where the operator has named such an endpoint.
        "allow_http": not bucket_url.startswith("https://"),
    }
    if bucket_url.startswith("s3"):
        options = _stock_endpoint()
        transport |= _s3_security()
    retry: RetryConfig = {"max_retries": retries, "retry_timeout": timedelta(seconds=retry_seconds)}
    try:
        return store.from_url(bucket_url, client_options=transport, retry_config=retry, **options)
    except Exception as error:
        raise InputError(f"{bucket_url} cannot be opened: {reason(error)}", Code.INVALID_ARGUMENT) from error


def _stock_endpoint() -> dict[str, str]:
    """The S3 server that the stock server's variables name, unless those of AWS name one."""
    endpoint = os.environ.get("S3_ENDPOINT")
    if not endpoint or os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT"):
        return {}
    scheme = "http" if _is_off("S3_USE_HTTPS") else "https"
    return {"endpoint": endpoint if "://" in endpoint else f"{scheme}://{endpoint}"}


def _s3_security() -> dict[str, Any]:
    settings: dict[str, Any] = {
        "allow_http": not _is_off("AWS_ALLOW_HTTP"),
        "allow_invalid_certificates": _is_off("S3_VERIFY_SSL"),
    }
    if authorities := own_authorities():
        settings["root_certificate"] = authorities
    return settings


def _is_off(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() in ("0", "false", "no", "off")


def own_authorities() -> str:
    """The certificates in the file that AWS_CA_BUNDLE names, which are trusted beside the system's."""
    name = os.environ.get("AWS_CA_BUNDLE")
    if not name:
        return ""
    try:
        text = Path(name).expanduser().read_text("ascii", "ignore")
    except OSError as error:
        raise InputError(
            f"AWS_CA_BUNDLE names {name}, which cannot be read: {error.strerror}.", Code.INVALID_ARGUMENT
        ) from error
    if "-----BEGIN CERTIFICATE-----" not in text:
        raise InputError(
            f"AWS_CA_BUNDLE names {name}, which holds no PEM certificate.", Code.INVALID_ARGUMENT
        )
    return text


def reason(error: BaseException) -> str:
    """Why a request failed. The library's first line often says only "error sending request"."""
    text = str(error)
    if certificate := re.search(_CERTIFICATE_FAULT, text):
        return (
            f"the server's TLS certificate is not trusted ({certificate[1]}). For S3, name its authority's "
            "PEM file in AWS_CA_BUNDLE, or set S3_VERIFY_SSL=0 to check no certificate"
        )
    if "BadScheme" in text:
        return "the endpoint is plain HTTP, which AWS_ALLOW_HTTP forbids"
    first = one_line(shorten(text.partition("\n")[0], 400))
    system = re.search(_SYSTEM_FAULT, text)
    return f"{first} ({system[1] or system[2]})" if system else first


def described(entry: ObjectMeta) -> Object:
    """From the library's description of an object."""
    return Object(entry["path"], entry["size"], entry["e_tag"], entry["last_modified"].timestamp())


def head(store: ObjectStore, key: str) -> Object | None:
    try:
        return described(store.head(key))
    except FileNotFoundError:
        return None


def read_range(store: ObjectStore, key: str, size: int, tag: str | None, start: int, end: int) -> bytes:
    """Some bytes of the object that had this size and ETag. Raises Replaced if it is another by now."""
    from obstore.exceptions import BaseError, PreconditionError

    options: GetOptions = {"range": (start, end)}
    if tag:
        options["if_match"] = tag
    try:
        answer = store.get(key, options=options)
    except (PreconditionError, FileNotFoundError) as error:
        raise Replaced(key) from error
    except BaseError as error:  # the range may lie beyond the end of a shorter object
        if "range" in str(error).lower() and not _is_same(head(store, key), size, tag):
            raise Replaced(key) from error
        raise
    if not _is_same(described(answer.meta), size, tag):  # some servers ignore If-Match
        raise Replaced(key)
    return bytes(answer.bytes())


def _is_same(found: Object | None, size: int, tag: str | None) -> bool:
    if found is None or found.size != size:
        return False
    # Azure quotes an ETag in a header, and not in a listing.
    return not tag or not found.tag or found.tag.strip('"') == tag.strip('"')
