"""An id for each request, which ties an answer to its line in the log."""

from __future__ import annotations

import logging
import os
import re

from sigserve.serving.caller import Caller

HEADER = "x-request-id"
_log = logging.getLogger("sigserve.requests")
_PLAIN = re.compile(rb"[A-Za-z0-9._:=+/-]{1,128}")


def chosen(offered: bytes | None) -> str:
    """The caller's own, if it is safe to repeat."""
    offered = (offered or b"").strip()
    return offered.decode() if _PLAIN.fullmatch(offered) else os.urandom(12).hex()


def record(
    request_id: str, protocol: str, call: str, status: int | str, seconds: float, caller: Caller | None = None
) -> None:
    milliseconds = round(seconds * 1000, 3)
    fields = {"request_id": request_id, "protocol": protocol, "status": status, "ms": milliseconds}
    if caller and caller.served:
        fields["model"], fields["version"] = caller.served
    if caller and caller.is_replay:
        fields["replay"] = True
    _log.info("%s", call[:500], extra={"fields": fields})
