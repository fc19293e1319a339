from __future__ import annotations

import re
from collections.abc import Iterator

from sigserve.doctor.rule import Examination, Fault, rule
from sigserve.text import count, quoted

_EVERYWHERE = re.compile(
    r"(/job:localhost)?(/replica:0)?(/task:0)?(/?(device:)?cpu(:(0|\*))?)?", re.IGNORECASE
)


@rule(
    "device-pinned",
    "Cannot assign a device for operation X",
    "Could not satisfy explicit device specification",
)
def device_pinned(exam: Examination) -> Iterator[Fault]:
    """Nodes are pinned to a GPU, to a second CPU or to a machine of the training cluster.

    sigserve clears the pins, in functions too. TensorFlow then places each op itself, on a GPU if there is
    one.
    """
    nodes = [node for body in exam.model.graph.bodies() for node in body.nodes.values() if node.device]
    foreign = {device for device in {node.device for node in nodes} if not _EVERYWHERE.fullmatch(device)}
    if pinned := [node for node in nodes if node.device in foreign]:
        cause = (
            f"The graph pins {count(len(pinned), 'node')} to devices that a server may lack: "
            f"{quoted(sorted(foreign), 4)}."
        )
        yield Fault(
            cause, "sigserve clears the pins.", lambda: [node.ClearField("device") for node in pinned]
        )
