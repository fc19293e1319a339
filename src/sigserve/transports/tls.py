"""The certificate, key and client authority, for both protocols."""

from __future__ import annotations

import base64
import contextlib
import logging
import os
import re
import ssl
import sys
import tempfile
from pathlib import Path

from sigserve import text
from sigserve.errors import InputError
from sigserve.protos.serving import SSLConfig

log = logging.getLogger("sigserve")
BAD_PAIR = "Failed to BuildAndStart gRPC server. Check that server_key belongs to server_cert."
# The encoded object identifiers of the kinds of key that gRPC's C core does not offer to verify.
_NOT_FOR_GRPC = {"Ed25519": "06032b6570", "Ed448": "06032b6571", "P-521": "06052b81040023"}


def read_tls(certificate: str, key: str, client_authority: str | None) -> tuple[SSLConfig, ssl.SSLContext]:
    """For gRPC and for REST, from PEM files. With an authority, clients need a certificate from it."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["http/1.1"])
    chain, secret = _pem(certificate), _pem(key)
    authority = _pem(client_authority) if client_authority else ""
    if "ENCRYPTED" in secret:
        raise InputError(
            f"{key} has a passphrase, which a server cannot type. Remove it with `openssl pkey`."
        )
    try:
        try:
            context.load_cert_chain(certificate, key)
        except ssl.SSLError:  # OpenSSL takes only files, and not in every encoding
            _load_pair(context, chain, secret)
        if authority:
            context.load_verify_locations(cadata=authority)
            context.verify_mode = ssl.CERT_REQUIRED
    except ssl.SSLError as error:
        raise InputError(
            f"TLS cannot be set up ({error.reason or 'a file is not valid'}). Check that {certificate} is a "
            f"certificate, and that {key} is its private key."
        ) from error
    _warn_of_rare_key(key, secret)
    config = SSLConfig(
        server_cert=chain, server_key=secret, custom_ca=authority, client_verify=bool(authority)
    )
    return config, context


def http2_context(config: SSLConfig) -> ssl.SSLContext:
    """For the native gRPC server."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["h2"])
    try:
        _load_pair(context, config.server_cert, config.server_key)
    except ssl.SSLError as error:
        raise InputError(BAD_PAIR) from error
    if config.client_verify:
        context.load_verify_locations(cadata=config.custom_ca)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def _load_pair(context: ssl.SSLContext, chain: str, secret: str) -> None:
    """From their text. On Linux the key touches no disk, which in a container may be read-only."""
    with contextlib.ExitStack() as stack:
        if sys.platform == "linux" and hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("sigserve-tls")
            stack.callback(os.close, descriptor)
            both = Path(f"/proc/self/fd/{descriptor}")
        else:
            both = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sigserve-")), "both")
        both.write_text(f"{chain}\n{secret}")
        context.load_cert_chain(both, password="")  # with none, OpenSSL might ask at the terminal


def _pem(file: str) -> str:
    try:
        content = text.decode(Path(file).read_bytes(), "replace")
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from error
    if "-----BEGIN" not in content:
        raise InputError(f"{file} is not PEM text, which starts with -----BEGIN. openssl can convert it.")
    return "\n".join(content.splitlines()).encode("ascii", "ignore").decode() + "\n"


def _warn_of_rare_key(file: str, pem: str) -> None:
    for body in re.findall(r"PRIVATE KEY-----([^-]+)-----END", pem):
        with contextlib.suppress(ValueError):
            head = base64.b64decode(body)[:100]
            for kind, identifier in _NOT_FOR_GRPC.items():
                if bytes.fromhex(identifier) in head:
                    log.warning(
                        f"{file} is a key of type {kind}, with which Python's and C++'s gRPC clients cannot "
                        "connect. For them, use RSA, P-256 or P-384."
                    )
