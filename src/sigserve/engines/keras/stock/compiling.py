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
_SHORT_NAMES = {
    "mae": "mean_absolute_error",
    "mape": "mean_absolute_percentage_error",
    "mse": "mean_squared_error",
    "msle": "mean_squared_logarithmic_error",
}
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


def compilation(stored: Mapping[str, Any], outputs: list[str], returned: Any) -> Compilation:
    """`outputs` are the names of the model's outputs, in their order. `returned` is what its call gave."""
    made = Compilation()
    if isinstance(returned, Mapping) and len(returned) == len(outputs):
        stored = _by_output_names(stored, dict(zip(sorted(returned), outputs, strict=True)))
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
        metrics = []
        for output, own in zip(outputs, _metrics_by_output(plain(stored.get(key)), outputs), strict=True):
            named = [_without_prefix(each, output) for each in own] if len(outputs) > 1 else own
            found = (_objective(keras.metrics, each, "metric", made) for each in named)
            metrics.append(list(filter(None, found)))
        if any(metrics):
            made.arguments[key] = metrics if len(outputs) > 1 else metrics[0]
    return made


def _by_output_names(stored: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """A model that returns a dictionary is compiled by its keys, and not by the names of its last layers."""
    renamed = dict(stored)
    for setting in ("loss", "loss_weights", "metrics", "weighted_metrics"):
        value = plain(stored.get(setting))
        if isinstance(value, Mapping) and value.keys() <= names.keys():
            renamed[setting] = {names[key]: each for key, each in value.items()}
    return renamed


def _without_prefix(metric: Any, output: str) -> Any:
    """Keras 2 stored a metric's name with that of its output in front, which Keras 3 would add again."""
    settings = metric.get("config") if isinstance(metric, Mapping) else None
    if not isinstance(settings, Mapping) or not isinstance(settings.get("name"), str):
        return metric
    return {**metric, "config": {**settings, "name": settings["name"].removeprefix(f"{output}_")}}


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
            # Callbacks know a metric by the name that it was asked for by, as in "val_mae".
            asked, function = settings.get("name"), settings.get("fn")
            is_short = asked in _BY_LOSS or (asked in _SHORT_NAMES and _SHORT_NAMES[asked] == function)
            return _objective(module, asked if is_short else function, what, made)
        elif found := library_object(module, _with_todays_reduction(stored)):
            return found
    if isinstance(name, str):
        name = _RENAMED.get(name, name)
        if name in _BY_LOSS or name in _SHORT_NAMES or callable(vars(module).get(name)):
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
