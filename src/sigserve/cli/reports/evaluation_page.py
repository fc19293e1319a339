"""An evaluation as one page that needs no server, no script and no other file."""

from __future__ import annotations

import base64
from xml.etree.ElementTree import Element

from sigserve._version import __version__
from sigserve.api.evaluate.results import Evaluation, Mistake
from sigserve.cli.reports import evaluation
from sigserve.cli.reports.evaluation import percent
from sigserve.cli.reports.pages import save_page, table, tag
from sigserve.text import one_line

_MOST_CLASSES = 50


def write_page(result: Evaluation, title: str, file: str) -> None:
    body = tag(
        "main",
        tag("h1", one_line(title)),
        tag("p", f"Evaluated by sigserve {__version__}.", kind="quiet"),
        tag("p", evaluation.headline(result), kind="headline"),
        *(tag("p", line, kind="finding warn") for line in evaluation.cautions(result)),
    )
    if search := result.search:
        lines = (tag("p", line) for line in evaluation.search_lines(search))
        body.append(_section("Recipes, the best first", *lines, table(evaluation.ranking_rows(search))))
    if len(result.classes) > _MOST_CLASSES:
        if confusions := evaluation.confusion_rows(result):
            body.append(_section("The most frequent confusions", table(confusions)))
    elif result.classes:
        note = tag("p", "A row for each true class, and a column for each predicted one.", kind="quiet")
        body.append(_section("Confusion matrix", note, _matrix(result)))
    if result.mistakes:
        body.append(
            _section("The worst mistakes", tag("div", *map(_mistake, result.mistakes), kind="mistakes"))
        )
    if result.classes:
        rows = [
            [each.label, f"{each.examples:,}", *map(percent, (each.recall, each.precision, each.f1))]
            for each in result.classes
        ]
        body.append(_section("Classes", table([["class", "examples", "recall", "precision", "F1"], *rows])))
    if result.first_skipped:
        rows = [[each.place, each.reason] for each in result.first_skipped]
        body.append(_section("Skipped", table([["example", "reason"], *rows])))
    save_page(one_line(title), body, "evaluation.css", file)


def _section(title: str, *content: Element) -> Element:
    return tag("section", tag("h2", title), *content)


def _matrix(result: Evaluation) -> Element:
    heading, *rows = evaluation.matrix_rows(result)
    matrix = tag("table", tag("tr", *(tag("th", label, scope="col") for label in heading)), kind="matrix")
    for truth, *counts in rows:
        line = tag("tr", tag("th", truth, scope="row"))
        for label, examples in zip(heading[1:], counts, strict=True):
            tone = "good" if label == truth else "bad"
            line.append(tag("td", examples, kind="quiet" if examples == "0" else tone))
        matrix.append(line)
    return tag("div", matrix, kind="card scrolls")


def _mistake(mistake: Mistake) -> Element:
    figure = tag("figure", kind="card")
    if mistake.picture:
        figure.append(
            tag("img", src=f"data:image/png;base64,{base64.b64encode(mistake.picture).decode()}", alt="")
        )
    if mistake.text:
        figure.append(tag("p", mistake.text))
    figure.append(tag("figcaption", tag("p", evaluation.verdict(mistake)), tag("code", mistake.place)))
    return figure
