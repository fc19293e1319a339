"""Positions from Graphviz. It runs in a child process, where it can neither stall nor crash the server."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

from sigserve.errors import Code, SigserveError
from sigserve.system import installation

TIME_LIMIT = 20
_POINTS = 72  # in an inch, which is Graphviz's unit
_CHILD = (
    "import sys, pygraphviz; "
    "sys.stdout.buffer.write(pygraphviz.AGraph(string=sys.stdin.read()).draw(format='plain', prog='dot'))"
)
Point = tuple[float, float]


class Layout(NamedTuple):
    """In points, from the top left corner."""

    size: Point
    centres: list[Point]
    curves: dict[tuple[int, int], list[Point]]
    """For each edge, the control points of its cubic Bezier curves."""


def lay_out(sizes: Sequence[Point], edges: Sequence[tuple[int, int]]) -> Layout:
    """Graphviz is given numbers only, so no name from a model can become part of its language."""
    if not sizes:
        return Layout((0, 0), [], {})
    lines = [
        "digraph { ranksep=0.42; nodesep=0.3; nslimit=20; mclimit=2;",
        'node [shape=box, fixedsize=true, label=""]; edge [dir=none];',
        *(f"{n} [width={w / _POINTS:.3f}, height={h / _POINTS:.3f}];" for n, (w, h) in enumerate(sizes)),
        *(f"{tail} -> {head};" for tail, head in edges),
        "}",
    ]
    # The "plain" format has rows `graph scale w h`, `node name x y ...` and `edge tail head n x1 y1 ...`.
    rows = [line.split() for line in _dot("\n".join(lines)).replace("\\\n", "").splitlines()]
    width, height = (float(number) * _POINTS for number in rows[0][2:4])

    def points(numbers: Sequence[str]) -> list[Point]:
        return [
            (round(float(x) * _POINTS, 1), round(height - float(y) * _POINTS, 1))
            for x, y in zip(numbers[::2], numbers[1::2], strict=True)
        ]

    centres = {int(row[1]): points(row[2:4])[0] for row in rows if row[0] == "node"}
    curves = {
        (int(row[1]), int(row[2])): points(row[4 : 4 + 2 * int(row[3])]) for row in rows if row[0] == "edge"
    }
    return Layout((width, height), [centres[number] for number in range(len(sizes))], curves)


def _dot(source: str) -> str:
    installation.require("pygraphviz", "Drawing the graph")
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", _CHILD],
            input=source,
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT,
        )
    except subprocess.TimeoutExpired as error:
        raise SigserveError(
            f"Graphviz did not lay this level out in {TIME_LIMIT} seconds. Search for a node to see its own.",
            Code.DEADLINE_EXCEEDED,
        ) from error
    if done.returncode or not done.stdout.startswith("graph "):
        reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise SigserveError(f"Graphviz could not lay this level out: {reason}", Code.INTERNAL)
    return done.stdout
