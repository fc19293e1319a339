"""Who may call the models, and who may manage the server."""

from __future__ import annotations

import hmac
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from sigserve import text
from sigserve.errors import Code, InputError, SigserveError
from sigserve.transports.hosts import host_name, is_loopback, is_same_origin

TOKEN_VARIABLE = "SIGSERVE_TOKEN"
ADMIN_TOKEN_VARIABLE = "SIGSERVE_ADMIN_TOKEN"
_LARGEST_FILE = 2**16


def read_tokens(file: str | os.PathLike[str] | None, variable: str) -> tuple[bytes, ...]:
    """One on each line, so that an old and a new one can overlap. The file comes before the variable."""
    if not file and variable not in os.environ:
        return ()
    try:
        if file:
            with Path(file).open("rb") as opened:
                content = text.decode(opened.read(_LARGEST_FILE + 1))
        else:
            content = os.environ[variable]
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not text")
        raise InputError(f"The token file {file} cannot be read: {reason}.") from error
    lines = [line.strip() for line in content.splitlines()]
    tokens = [line for line in lines if line and not line.startswith("#")]
    if not tokens or len(content) > _LARGEST_FILE:
        found = "too much to be tokens" if tokens else "no token"
        raise InputError(
            f"{file or variable} holds {found}, and the server will not start open by mistake. "
            "Put one token on each line."
        )
    for token in tokens:
        if not re.fullmatch(r"[!#-&(-~]+", token):
            raise InputError(
                f"Line {lines.index(token) + 1} of {file or variable} has a space, a quote or a character "
                'that is not ASCII. Write the token alone, without "Bearer".'
            )
    return tuple(token.encode() for token in tokens)


@dataclass(frozen=True)
class Access:
    """The bearer tokens for inference and for management, and what is open where there are none."""

    tokens: tuple[bytes, ...] = field(default=(), repr=False)
    admin_tokens: tuple[bytes, ...] = field(default=(), repr=False)
    is_local: bool = False
    """Whether only this machine can connect."""
    allowed_hosts: tuple[str, ...] = ()
    """The names, beside this machine's, under which a server with no token answers on loopback."""
    is_managed: bool = True
    """Whether callers on this machine may manage it with no token."""
    reloads_as_stock: bool = False
    """The stock server lets anyone send it a new configuration."""

    def __post_init__(self) -> None:
        if set(self.tokens) & set(self.admin_tokens):
            raise InputError("The token for management must differ from the one for inference.")

    def admit_caller(self, authorization: bytes | None) -> None:
        if self.tokens and not _has_token(authorization, self.tokens):
            raise _refusal(authorization, "This server needs a token")

    def is_open_to_management(self, is_reload: bool) -> bool:
        """Whether a server with no token for management takes such a call."""
        is_open = (self.is_local and self.is_managed) or (is_reload and self.reloads_as_stock)
        return is_open and not self.tokens

    def admit_manager(self, authorization: bytes | None, is_reload: bool = False) -> None:
        if self.admin_tokens:
            if _has_token(authorization, self.admin_tokens):
                return
            if _has_token(authorization, self.tokens):
                raise SigserveError(
                    "That token is for inference. Management has its own.", Code.PERMISSION_DENIED
                )
            raise _refusal(authorization, "Management needs its token")
        if not self.is_open_to_management(is_reload):
            why = "listens beyond loopback" if self.is_managed else "is not `sigserve serve`"
            why = "asks callers for a token" if self.tokens else why
            raise SigserveError(
                f"This server {why}, so management is closed. To open it, set {ADMIN_TOKEN_VARIABLE}.",
                Code.PERMISSION_DENIED,
            )

    def admit_http_manager(self, headers: dict[bytes, bytes]) -> None:
        """With no token to show, it must be clear that no other site's page made a browser send this."""
        self.admit_manager(headers.get(b"authorization"))
        host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
        is_own_origin = origin is None or is_same_origin(origin, host)
        if not self.admin_tokens and not (is_own_origin and is_loopback(host_name(host))):
            raise SigserveError(
                "Management takes no request from another site's page, or under another host name. "
                f"Use localhost, or set {ADMIN_TOKEN_VARIABLE}.",
                Code.PERMISSION_DENIED,
            )

    def is_http_manager(self, headers: dict[bytes, bytes]) -> bool:
        try:
            self.admit_http_manager(headers)
        except SigserveError:
            return False
        return True


def _has_token(authorization: bytes | None, tokens: tuple[bytes, ...]) -> bool:
    scheme, _, shown = (authorization or b"").strip().partition(b" ")
    return scheme.lower() == b"bearer" and any(hmac.compare_digest(shown.strip(), token) for token in tokens)


def _refusal(authorization: bytes | None, what: str) -> SigserveError:
    sent = "The one that was sent is not valid." if authorization else "None was sent."
    return SigserveError(f'{what}, as "Authorization: Bearer TOKEN". {sent}', Code.UNAUTHENTICATED)
