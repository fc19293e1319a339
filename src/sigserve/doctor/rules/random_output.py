from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sigserve.doctor.inference import branches, training_ops
from sigserve.doctor.rule import Examination, Fault, rule
from sigserve.model.graph import Tensor
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.text import quoted


@rule("random-output")
def random_output(exam: Examination) -> Iterator[Fault]:
    """An output is a random draw, and not a point prediction.

    Bayesian and generative models sample on each call. `sigserve run --samples N` reports the mean, the
    standard deviation and quantiles of N draws. A graph that fixes its seed starts with the same draw after
    every load.
    """
    model = exam.model
    if not any(map(training_ops.is_random, model.graph.all_ops())):
        return
    drawn = {
        key: outputs
        for key, signature in model.signatures.items()
        if (outputs := _random_outputs(model, signature))
    }
    if drawn:
        outputs = sorted({output for outputs in drawn.values() for output in outputs})
        yield Fault(
            f"The output {quoted(outputs)} is a random draw, not a point prediction: "
            "each call gives another value.",
            "For its mean, standard deviation and quantiles, use `sigserve run MODEL --samples 1000`.",
            severity="warning",
            signatures=list(drawn),
        )


def _random_outputs(model: Model, signature: Signature) -> list[str]:
    known: dict[str, Any] = dict.fromkeys(signature.fed_nodes)

    def is_drawn(name: str) -> bool:
        live = list(branches.effective(model.graph, [name], known, certain=True))
        dropouts = {(id(body), d.draw) for body, node in live if (d := training_ops.as_dropout(body, node))}
        # Stateless noise advances a counter, which is all that shows of it; dropout does the same.
        return any(
            training_ops.is_random(node.op)
            and (id(body), node.name) not in dropouts
            and not (dropouts and node.op == "RngReadAndSkip")
            for body, node in live
        )

    verdicts = {name: is_drawn(name) for name in signature.fetched_nodes}
    return [key for key, spec in signature.dense_outputs.items() if verdicts[Tensor.parse(spec.tensor).node]]
