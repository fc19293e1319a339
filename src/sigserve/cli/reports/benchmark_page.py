"""A benchmark as one page with charts, which needs no server, no script and no other file."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element

from sigserve._version import __version__
from sigserve.api.bench.results import Benchmark
from sigserve.cli.reports import benchmark
from sigserve.cli.reports.benchmark import STAGES, figure
from sigserve.cli.reports.pages import save_page, table, tag
from sigserve.text import one_line

_WIDTH, _HEIGHT = 520, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 20, 12, 44
_BAR, _ROW = 16, 24
_LONGEST_LABEL = 28


def write_page(result: Benchmark, file: str) -> None:
    title = one_line(f"Benchmark of {result.target}")
    body = tag(
        "main",
        tag("h1", title),
        tag("p", f"{benchmark.setting(result)} Measured by sigserve {__version__}.", kind="quiet"),
        tag("p", benchmark.headline(result), kind="headline"),
        *(tag("p", line, kind="finding bad") for line in benchmark.failure_lines(result)),
        *(tag("p", line, kind="finding warn") for line in result.notes),
        tag("div", *_charts(result), kind="charts"),
    )
    tables = [benchmark.level_rows(result), benchmark.stage_rows(result)]
    if result.profile and result.profile.layers:
        tables.append(benchmark.layer_rows(result.profile))
    body.extend(tag("section", table(rows)) for rows in tables if rows)
    save_page(title, body, "benchmark.css", file)


def _charts(result: Benchmark) -> list[Element]:
    charts = []
    if answered := [(level, level.latency) for level in result.levels if level.latency]:
        callers = [str(level.concurrency) for level, _ in answered]
        rates = {"requests a second": [level.requests_a_second for level, _ in answered]}
        times = {name: [getattr(latency, name) for _, latency in answered] for name in ("p50", "p90", "p99")}
        charts.append(_card("Requests a second", _lines(callers, rates)))
        charts.append(_card("Latency in milliseconds", _lines(callers, times), list(times)))
    staged = [
        (
            str(level.concurrency),
            [getattr(stages, name) for name in STAGES],
            f"{figure(stages.milliseconds)} ms",
        )
        for level in result.levels
        if (stages := level.stages)
    ]
    if staged:
        charts.append(_card("The server's time for a request, by concurrency", _bars(staged, _LEFT), STAGES))
    if (profile := result.profile) and profile.milliseconds:
        slowest = profile.layers[: benchmark.SLOWEST_LAYERS]
        bars = [(each.name, [each.share / slowest[0].share], f"{each.share:.0%}") for each in slowest]
        charts.append(_card(benchmark.layers_title(profile), _bars(bars, 200)))
    return charts


def _card(title: str, chart: Element, legend: Sequence[str] = ()) -> Element:
    chart.attrib |= {"role": "img", "aria-label": title}
    keys = (tag("span", name, kind=f"key series{number}") for number, name in enumerate(legend))
    return tag("figure", tag("h2", title), chart, tag("figcaption", *keys), kind="card")


def _shape(name: str, text: str = "", kind: str = "", **numbers: float) -> Element:
    return tag(name, text, kind=kind, **{key: f"{value:.1f}" for key, value in numbers.items()})


def _lines(labels: Sequence[str], series: Mapping[str, Sequence[float]]) -> Element:
    """The axis starts at zero."""
    highest = max(map(max, series.values()))
    power = 10 ** math.floor(math.log10(highest / 5))
    step = next(each * power for each in (1, 2, 5, 10) if 5 * each * power >= highest)
    steps, floor = math.ceil(highest / step), _HEIGHT - _BOTTOM
    scale = (floor - _TOP) / (steps * step)
    places = [_LEFT + (_WIDTH - _LEFT - _RIGHT) * (index + 0.5) / len(labels) for index in range(len(labels))]
    chart = tag("svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}")
    for tick in range(steps + 1):
        y = floor - tick * step * scale
        chart.append(_shape("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y, y2=y))
        chart.append(_shape("text", f"{tick * step:,.8g}", "end", x=_LEFT - 8, y=y + 4))
    chart.extend(
        _shape("text", label, "middle", x=x, y=floor + 18) for label, x in zip(labels, places, strict=True)
    )
    chart.append(_shape("text", "concurrency", "middle", x=(_LEFT + _WIDTH - _RIGHT) / 2, y=_HEIGHT - 6))
    for number, (name, values) in enumerate(series.items()):
        points = [(x, floor - value * scale) for x, value in zip(places, values, strict=True)]
        group = tag(
            "g",
            tag("polyline", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in points)),
            kind=f"series{number}",
        )
        for (x, y), value in zip(points, values, strict=True):
            group.append(_shape("circle", cx=x, cy=y, r=3.5))
            group[-1].append(tag("title", f"{name}: {figure(value)}"))
        chart.append(group)
    return chart


def _bars(rows: Sequence[tuple[str, Sequence[float], str]], left: float) -> Element:
    """Each row has a label, the shares of the width that are stacked in its bar, and a text after that."""
    chart = tag("svg", viewBox=f"0 0 {_WIDTH} {len(rows) * _ROW}")
    for index, (label, shares, after) in enumerate(rows):
        x, y = left, index * _ROW + (_ROW - _BAR) / 2
        shown = label if len(label) <= _LONGEST_LABEL else f"…{label[1 - _LONGEST_LABEL :]}"
        chart.append(_shape("text", one_line(shown), "end", x=left - 8, y=y + 12))
        for number, share in enumerate(shares):
            width = share * (_WIDTH - left - 70)
            chart.append(_shape("rect", kind=f"series{number}", x=x, y=y, width=width, height=_BAR))
            x += width
        chart.append(_shape("text", after, x=x + 8, y=y + 12))
    return chart
