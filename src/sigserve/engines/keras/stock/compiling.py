"""Compile the new model with the loss, the optimizer and the metrics that the file stores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sigserve.engines.keras.libraries import keras_3
from sigserve.engines.keras.stock.training_settings import library_object
from sigserve.formats.keras.lambdas.stored import plain
from sigserve.text import quoted, shorten

keras = keras_3()
_BY_LOSS = {"accuracy", "acc"}  # Keras chooses these by the shape of the output
_RENAMED = {
    "cosine_proximity": "cosine_similarity",
    "kullback_leibler_divergence": "kl_divergence",
    "logcosh": "log_cosh",
    "huber_loss": "huber",
}


@dataclass
class Compilation:
    """What was made of the stored settings."""

    arguments: dict[str, Any] = field(default_factory=dict)
    """Those of `compile`; empty if the model stays uncompiled."""
    lost: list[str] = field(default_factory=list)
    """What Keras 3 lacks, each as a noun with its article."""

    def apply(self, model: Any) -> None:
        model.compile(**self.arguments)
        model.optimizer.build(model.trainable_variables)  # loading warns of one without its variables


def compilation(stored: Mapping[str, Any], outputs: list[str]) -> Compilation:
    """`outputs` are the names by which the stored settings know the model's outputs, in their order."""
    made = Compilation()
    losses = [
        _objective(keras.losses, each, "loss", made) for each in _by_output(stored.get("loss"), outputs)
    ]
    if made.lost or not any(losses):
        return made
    optimizer = _optimizer(stored.get("optimizer_config") or stored.get("optimizer"), made)
    if optimizer is None:
        return made
    made.arguments = {"optimizer": optimizer, "loss": losses if len(outputs) > 1 else losses[0]}
    if stored.get("loss_weights") and len(outputs) > 1:
        weights = _by_output(stored["loss_weights"], outputs)
        made.arguments["loss_weights"] = [1.0 if each is None else float(each) for each in weights]
    for key in ("metrics", "weighted_metrics"):
        metrics = [
            [metric for each in own if (metric := _objective(keras.metrics, each, "metric", made))]
            for own in _metrics_by_output(plain(stored.get(key)), outputs)
        ]
        if any(metrics):
            made.arguments[key] = metrics if len(outputs) > 1 else metrics[0]
    return made


def _by_output(stored: Any, outputs: list[str]) -> list[Any]:
    stored = plain(stored)
    if isinstance(stored, Mapping) and "class_name" not in stored:
        return [stored.get(name) for name in outputs]
    is_each = isinstance(stored, list | tuple) and len(stored) == len(outputs)
    return list(stored) if is_each else [stored] * len(outputs)


def _metrics_by_output(stored: Any, outputs: list[str]) -> list[list[Any]]:
    is_flat = isinstance(stored, list | tuple) and not any(isinstance(each, list | tuple) for each in stored)
    each_own = [stored] * len(outputs) if is_flat else _by_output(stored, outputs)
    return [list(own) if isinstance(own, list | tuple) else [own] for own in each_own]


def _objective(module: Any, stored: Any, what: str, made: Compilation) -> Any:
    """A loss or a metric: the name of one of the module's functions, or an object of one of its classes."""
    if stored is None:
        return None
    name = stored
    if isinstance(stored, Mapping):
        name, settings = stored.get("class_name"), stored.get("config")
        if name == "function":
            name = settings
        elif name in ("MeanMetricWrapper", "LossFunctionWrapper") and isinstance(settings, Mapping):
            is_accuracy = settings.get("name") in _BY_LOSS
            return _objective(module, settings["name"] if is_accuracy else settings.get("fn"), what, made)
        elif found := library_object(module, _with_todays_reduction(stored)):
            return found
    if isinstance(name, str):
        name = _RENAMED.get(name, name)
        if name in _BY_LOSS or name in ("mse", "mae", "mape", "msle") or callable(vars(module).get(name)):
            return name
        if found := library_object(module, name):
            return found
    made.lost.append(f"the {what} {quoted([shorten(str(name))])}")
    return None


def _with_todays_reduction(stored: Mapping[str, Any]) -> dict[str, Any]:
    settings = stored.get("config")
    if isinstance(settings, Mapping) and settings.get("reduction") == "auto":
        settings = {**settings, "reduction": "sum_over_batch_size"}
    return {**stored, "config": settings}


def _optimizer(stored: Any, made: Compilation) -> Any:
    if not isinstance(stored, Mapping):
        stored = {"class_name": str(stored)}
    name, settings = str(stored.get("class_name")), dict(stored.get("config") or {})
    if "inner_optimizer" in settings:  # Keras wraps it again for mixed precision
        return _optimizer(settings["inner_optimizer"], made)
    rate = settings.get("learning_rate", settings.get("lr"))
    if isinstance(rate, int):  # Keras 3 takes only a float
        rate = float(rate)
    if isinstance(rate, Mapping):
        schedule = library_object(keras.optimizers.schedules, rate)
        if schedule is None:
            made.lost.append(f"the schedule {quoted([rate.get('class_name')])}")
            return None
        rate = schedule
    elif rate is not None and settings.get("decay"):  # which is what `decay` computed
        rate = keras.optimizers.schedules.InverseTimeDecay(rate, 1, settings["decay"])
    settings |= {"learning_rate": rate, "name": None}
    optimizer = library_object(keras.optimizers, {"class_name": name, "config": settings})
    if optimizer is None:
        made.lost.append(f"the optimizer {quoted([name])}")
    return optimizer
