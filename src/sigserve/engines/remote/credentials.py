"""What a client needs to be let in by a server, and to trust it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sigserve.errors import InputError

if TYPE_CHECKING:
    import ssl


@dataclass(frozen=True, kw_only=True)
class Credentials:
    """A bearer token, and PEM files for TLS."""

    token: str | None = field(default=None, repr=False)
    ca: str | None = None
    """Trust this authority in place of the system's."""
    cert: str | None = None
    """For a server that asks for client certificates. The file has the key too, unless `key` is given."""
    key: str | None = None

    def __post_init__(self) -> None:
        if self.token is not None and not (self.token.isascii() and self.token.isprintable() and self.token):
            raise InputError("A token must be one line of ASCII text.")
        if self.key and not self.cert:
            raise InputError("A client's key needs its certificate too.")

    @property
    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.token}"} if self.token else {}

    def tls_context(self) -> ssl.SSLContext:
        import ssl  # every command imports this module, and few need TLS

        try:
            context = ssl.create_default_context(cafile=self.ca)
            if self.cert:
                context.load_cert_chain(self.cert, self.key, password="")  # so that it never prompts
        except OSError as error:
            files = ", ".join(filter(None, (self.ca, self.cert, self.key)))
            raise InputError(
                f"TLS cannot be set up with {files}: {error.strerror or error}. Give PEM files, and a key "
                "with no password."
            ) from error
        return context
