"""The stock server's configuration files."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, cast

from sigserve.errors import Code, InputError
from sigserve.formats import proto_file, rollout_plan
from sigserve.formats.finding.locate import as_path
from sigserve.formats.rollout_plan import Plan
from sigserve.system.object_stores import is_store_url

if TYPE_CHECKING:
    from google.protobuf.descriptor import FileDescriptor

    from sigserve.protos import serving

PLATFORM = "tensorflow"
_TENSORFLOW_TYPE = 1
_ROLLOUT_FIELD = 10_000


@dataclass(frozen=True)
class VersionPolicy:
    """Which of a model's versions are served."""

    latest: int | None = 1
    """How many of the highest versions to serve; None for all."""
    specific: frozenset[int] | None = None

    def wanted(self, on_disk: Collection[int]) -> set[int]:
        if self.specific is not None:
            return set(self.specific.intersection(on_disk))
        return set(sorted(on_disk, reverse=True)[: self.latest])


@dataclass(frozen=True)
class RequestLogging:
    """Where requests are logged, and what share of them."""

    prefix: str
    sampling_rate: float


@dataclass(frozen=True)
class ModelConfig:
    """One model that a server is to serve."""

    name: str
    base_path: Path
    policy: VersionPolicy = field(default_factory=VersionPolicy)
    labels: Mapping[str, int] = field(default_factory=dict)
    logging: RequestLogging | None = None
    url: str | None = None
    """Set, in place of the base path, for a model in an object store."""
    rollout: Plan | None = None

    @property
    def place(self) -> str:
        return self.url or str(self.base_path)


def model_at(name: str, place: str) -> ModelConfig:
    if is_store_url(place):
        return ModelConfig(name, Path(), url=place)
    return ModelConfig(name, as_path(place).absolute())


def read_settings(path: str | Path, message: type[proto_file.M]) -> proto_file.M:
    """Parse a file in protobuf's text format."""
    try:
        return proto_file.parse_text(Path(path).read_bytes(), message)
    except OSError as error:
        raise InputError(f"{path}; {error.strerror or error}", Code.NOT_FOUND) from error
    except ValueError as error:
        raise InputError(
            f"Error parsing text-format {message.DESCRIPTOR.full_name}: {path}:{error}"
        ) from error


def read_model_config(path: str | Path) -> serving.ModelServerConfig:
    return read_settings(path, _config_with_rollouts())


@functools.cache
def _config_with_rollouts() -> type[serving.ModelServerConfig]:
    """A copy of the stock message, in which a model has one more field: `rollout`, a string."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    from sigserve.protos import serving

    pool, added = descriptor_pool.DescriptorPool(), set[str]()

    def add(file: FileDescriptor) -> None:
        for dependency in file.dependencies:
            if dependency.name not in added:
                add(dependency)
        copy = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
        for message in copy.message_type:
            if f"{copy.package}.{message.name}" == "tensorflow.serving.ModelConfig":
                message.field.add(
                    name="rollout", number=_ROLLOUT_FIELD, type="TYPE_STRING", label="LABEL_OPTIONAL"
                )
        pool.Add(copy)
        added.add(file.name)

    stock = serving.ModelServerConfig.DESCRIPTOR
    add(cast("FileDescriptor", stock.file))
    made = message_factory.GetMessageClass(pool.FindMessageTypeByName(stock.full_name))
    return cast("type[serving.ModelServerConfig]", made)


def model_configs(proto: serving.ModelServerConfig) -> list[ModelConfig]:
    """Validate the models. A relative path and an absent platform have one reading, so both are accepted."""
    if proto.HasField("custom_model_config"):
        raise InputError("custom_model_config is not supported. Use model_config_list.")
    configs: dict[str, ModelConfig] = {}
    for model in proto.model_config_list.config:
        if model.name in configs:
            raise InputError(f"Illegal to list model {model.name} multiple times in config list")
        if model.model_type and model.model_platform:
            raise InputError(
                "Illegal setting both ModelServerConfig::model_type (deprecated) and "
                f"ModelServerConfig::model_platform, model name is {model.name}"
            )
        if model.model_type not in (0, _TENSORFLOW_TYPE) or model.model_platform not in ("", PLATFORM):
            raise InputError(
                f"Model {model.name} requests unsupported platform {model.model_platform or 'OTHER'}"
            )
        if not model.base_path or "\0" in model.base_path:
            raise InputError(
                f"Expected model {model.name} to have an absolute path or URI; got "
                f"base_path()={model.base_path}"
            )
        if not model.name:
            raise InputError(f"The model at {model.base_path} has no name. Add a name field.")
        configs[model.name] = dataclasses.replace(
            model_at(model.name, model.base_path),
            policy=_policy(model),
            labels=dict(model.version_labels),
            logging=_logging(model) if model.HasField("logging_config") else None,
            rollout=_rollout(model),
        )
    return list(configs.values())


def _rollout(model: serving.ModelConfig) -> Plan | None:
    text = getattr(model, "rollout", "")  # only a file has the field
    try:
        return rollout_plan.parse(text) if text else None
    except InputError as error:
        raise InputError(f"Model {model.name}: {error.message}") from error


def _policy(model: serving.ModelConfig) -> VersionPolicy:
    proto = model.model_version_policy
    if proto.HasField("specific"):
        return VersionPolicy(specific=frozenset(proto.specific.versions))
    return VersionPolicy(None if proto.HasField("all") else max(proto.latest.num_versions, 1))


def _logging(model: serving.ModelConfig) -> RequestLogging:
    prefix = model.logging_config.log_collector_config.filename_prefix
    rate = model.logging_config.sampling_config.sampling_rate
    if not prefix or "\0" in prefix or not 0 <= rate <= 1:
        raise InputError(
            f"The logging_config of model {model.name} needs a filename_prefix, "
            "and a sampling_rate from 0 to 1."
        )
    return RequestLogging(prefix, rate)
