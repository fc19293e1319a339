"""Where a served model is."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from sigserve.errors import InputError

FORMS = "http://HOST:PORT/v1/models/NAME or grpc://HOST:PORT/NAME"
_MODEL = r"(?P<name>[^/:?#]+)(/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:?#]+))?"
_REST = rf"(?P<root>https?://[^/?#]+(/[^?#]*)?)/v1/models/{_MODEL}(:(predict|classify|regress)|/metadata)?/?"
_GRPC = rf"(?P<root>grpcs?://[^/?#]+)/{_MODEL}/?"
# Also a server's root and its other routes, so that `parse` says how to write them.
_MEANT_AS_ADDRESS = r"grpc|https?://[^/?#]+(/?$|/ui/?$|(/[^?#]*)?/v1/models(/|$)|/v2/models/)"


class Address(NamedTuple):
    """A model on a server. With neither a version nor a label, the server chooses the version."""

    root: str
    """The scheme, the host and the port, and a proxy's path before `/v1`."""
    name: str
    version: int | None = None
    label: str | None = None

    @property
    def is_grpc(self) -> bool:
        return self.root.startswith("grpc")

    @property
    def host(self) -> str:
        return urlsplit(self.root).hostname or ""

    @property
    def path(self) -> str:
        """What follows the root."""
        path = f"/{self.name}" if self.is_grpc else f"/v1/models/{self.name}"
        if self.version is not None:
            return f"{path}/versions/{self.version}"
        return f"{path}/labels/{self.label}" if self.label else path

    def at(self, version: int | None) -> Address:
        return self._replace(version=version, label=None)

    def __str__(self) -> str:
        return self.root + self.path


def is_url(place: object) -> bool:
    return isinstance(place, str) and place.startswith(("http://", "https://", "grpc://", "grpcs://"))


def is_address(place: object) -> bool:
    """Whether it is meant as a served model. Any other http:// URL is that of a file or a store."""
    return is_url(place) and re.match(_MEANT_AS_ADDRESS, str(place)) is not None


def uses_tls(url: str) -> bool:
    return url.startswith(("https://", "grpcs://"))


def parse(url: str) -> Address:
    """No message repeats the part of a URL that may hold a secret."""
    if re.match(r"\w+://[^/]*@", url):
        raise InputError("A server's address takes no user or password. Give a token with --token-file.")
    shown = re.split(r"[?#]", url)[0]
    if shown != url:
        raise InputError(f"{shown} takes no query. Write {FORMS}, and give a token with --token-file.")
    found = re.fullmatch(_REST, url) or re.fullmatch(_GRPC, url)
    if found is None:
        raise InputError(f"{url} names no model. Write {FORMS}.")
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018  # reading it is what checks it
        if not parts.hostname or re.search(r"[\0- ]", parts.netloc):
            raise ValueError("the host is empty, or has a space")
    except ValueError as error:
        raise InputError(f"{url} has no valid host and port: {error}.") from error
    version = int(found["version"]) if found["version"] else None
    return Address(found["root"], found["name"], version, found["label"])
