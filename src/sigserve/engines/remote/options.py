"""How to call a server."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from sigserve import text
from sigserve.engines.remote.credentials import Credentials
from sigserve.errors import InputError

File = str | os.PathLike[str]
TOKEN_VARIABLE = "SIGSERVE_TOKEN"
REPLAY_HEADER = "sigserve-replay"
"""A request with this header stays out of the request log, from which it may have come."""
MOST_CONCURRENCY = 256
_LONGEST_TIMEOUT = 7 * 24 * 3600
_LARGEST_TOKEN_FILE = 2**16


@dataclass(frozen=True, kw_only=True)
class ClientOptions:
    """How to call a model that is given by a server's address. A flag of the same name sets each field."""

    token: str | None = field(default=None, repr=False)
    """A bearer token. By default that of `token_file`, or else of SIGSERVE_TOKEN. "" sends none."""
    token_file: File | None = None
    tls_ca: File | None = None
    """The PEM file of the authority to trust in place of the system's. By default SIGSERVE_CLIENT_CA."""
    tls_cert: File | None = None
    """A client certificate, as PEM. By default SIGSERVE_CLIENT_CERT."""
    tls_key: File | None = None
    """Its key, unless the certificate's file holds that too. By default SIGSERVE_CLIENT_KEY."""
    timeout: float = 120
    """The seconds to wait for each answer."""
    retries: int = 8
    """How often a call is sent again while the server is unavailable."""
    concurrency: int = 4
    """The most calls in flight at once."""

    def __post_init__(self) -> None:
        if self.token is not None and self.token_file:
            raise InputError("Give `token` or `token_file`, and not both.")
        if not (isinstance(self.timeout, int | float) and 0 < self.timeout <= _LONGEST_TIMEOUT):
            raise InputError(f"`timeout` takes seconds, above 0 and up to a week, and not {self.timeout!r}.")
        for name, least, most in (("retries", 0, 1000), ("concurrency", 1, MOST_CONCURRENCY)):
            value = getattr(self, name)
            if not (isinstance(value, int) and least <= value <= most):
                raise InputError(f"`{name}` takes a whole number from {least} to {most}, and not {value!r}.")

    @property
    def has_certificates(self) -> bool:
        return bool(self.tls_ca or self.tls_cert or self.tls_key)

    def credentials(self, uses_tls: bool) -> Credentials:
        """With what the environment adds. Its certificates are only for an address with TLS."""
        variables = os.environ if uses_tls else {}
        cert, key = self.tls_cert, self.tls_key
        if not cert:  # a certificate that is given never gets the key of another
            cert, key = variables.get("SIGSERVE_CLIENT_CERT"), key or variables.get("SIGSERVE_CLIENT_KEY")
        files = (self.tls_ca or variables.get("SIGSERVE_CLIENT_CA"), cert, key)
        ca, cert, key = (os.path.expanduser(file) if file else None for file in files)
        return Credentials(token=self._token(), ca=ca, cert=cert, key=key)

    def _token(self) -> str | None:
        if self.token is not None:
            return self.token or None
        if not self.token_file:
            return _first_token(os.environ.get(TOKEN_VARIABLE, ""), TOKEN_VARIABLE)
        # The file is not named, since people put the token itself here by mistake.
        try:
            with Path(self.token_file).expanduser().open("rb") as file:
                content = text.decode(file.read(_LARGEST_TOKEN_FILE))
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", "it is not text")
            raise InputError(f"The token file cannot be read: {reason}.") from None
        if token := _first_token(content, "The token file"):
            return token
        raise InputError("The token file holds no token. Write one on its first line.")


def _first_token(content: str, place: str) -> str | None:
    """A server's own file will do, which may have comments and several tokens."""
    lines = (line.strip() for line in content.splitlines())
    token = next((line for line in lines if line and not line.startswith("#")), None)
    if token and not (token.isascii() and token.isprintable() and " " not in token):
        raise InputError(
            f'{place} has a space or a character that is not ASCII. Write the token alone, without "Bearer".'
        )
    return token
