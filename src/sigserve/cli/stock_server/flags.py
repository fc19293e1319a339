"""The stock server's flags, read as it reads them: the last one wins, and an unknown one is not fatal."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from sigserve.engines import names
from sigserve.errors import InputError


class Flag(NamedTuple):
    """One flag. The type of its default is the type of its values."""

    default: bool | int | float | str
    help: str
    has_effect: bool = True


def _without_effect(default: bool | int | str, reason: str) -> Flag:
    return Flag(default, reason, has_effect=False)


FLAGS = {
    "port": Flag(8500, "TCP port for gRPC; 0 turns it off"),
    "grpc_socket_path": Flag("", "also serve gRPC on this UNIX socket"),
    "rest_api_port": Flag(0, "TCP port for REST; 0 turns it off"),
    "rest_api_num_threads": Flag(0, "threads that run models, unless grpc_max_threads is greater"),
    "rest_api_timeout_in_ms": Flag(30000, "timeout for the model call of a REST request; 0 is none"),
    "rest_api_enable_cors_support": Flag(False, "add CORS headers to REST responses"),
    "model_name": Flag("default", "the name to serve the model of model_base_path under"),
    "model_base_path": Flag("", "the folder with the model's numbered versions"),
    "model_config_file": Flag("", "serve the models in this ModelServerConfig text file"),
    "model_config_file_poll_wait_seconds": Flag(0, "how often to reload model_config_file; 0 is never"),
    "allow_version_labels_for_unavailable_models": Flag(False, "allow labels on versions not yet loaded"),
    "file_system_poll_wait_seconds": Flag(
        1, "how often to look for new versions; 0 is only at start and on reloads"
    ),
    "max_num_load_retries": Flag(5, "how many times to retry a failed load"),
    "load_retry_interval_micros": Flag(60_000_000, "the pause between load retries"),
    "num_load_threads": Flag(0, "how many versions load at once; 0 is one"),
    "saved_model_tags": Flag("serve", "the tag-set of the graph to serve, separated by commas"),
    "enable_model_warmup": Flag(True, "warm up with assets.extra/tf_serving_warmup_requests"),
    "num_request_iterations_for_warmup": Flag(0, "how many times to run each warm-up request; 0 is once"),
    "enable_batching": Flag(False, "turn on dynamic batching"),
    "batching_parameters_file": Flag("", "a BatchingParameters text file, for enable_batching"),
    "enable_per_model_batching_parameters": Flag(False, "use each version's batching_params.pbtxt"),
    "monitoring_config_file": Flag("", "a MonitoringConfig text file, for Prometheus metrics"),
    "ssl_config_file": Flag("", "an SSLConfig text file, for TLS on gRPC"),
    "use_alts_credentials": Flag(False, "not supported; the server refuses to start"),
    "platform_config_file": Flag("", "not supported; the server refuses to start"),
    "grpc_channel_arguments": Flag("", "gRPC options, as key=value,key=value"),
    "grpc_max_threads": Flag(0, "see rest_api_num_threads"),
    "enable_grpc_healthcheck_service": Flag(False, "serve the gRPC health check, grpc.health.v1.Health"),
    "enable_serialization_as_tensor_content": Flag(False, "return gRPC tensors in tensor_content"),
    "enable_signature_method_name_check": Flag(False, "reject a call that does not match the method name"),
    "tensorflow_session_parallelism": Flag(0, "intra-op and inter-op threads; 0 is automatic"),
    "tensorflow_intra_op_parallelism": Flag(0, "threads within one op; 0 is automatic"),
    "tensorflow_inter_op_parallelism": Flag(0, "ops that run in parallel; 0 is automatic"),
    "tensorflow_session_config_file": Flag("", "a ConfigProto text file, for TensorFlow's sessions"),
    "per_process_gpu_memory_fraction": Flag(0.0, "the share of GPU memory to take; 0 is automatic"),
    "prefer_tflite_model": Flag(False, "serve model.tflite where a version has both"),
    "host": Flag("", "the address to listen on; every interface if empty"),
    "engine": Flag("", f"one of {', '.join(names.CHOICES)}; SIGSERVE_ENGINE or auto if empty"),
    "device": Flag("", f"one of {', '.join(names.DEVICES)}; SIGSERVE_DEVICE or auto if empty"),
    "workers": Flag(1, "the number of worker processes; each loads every model"),
    "max_memory": Flag("", "the memory limit for loaded models, such as 4GB"),
    "refuse_breaking_changes": Flag(False, "reject a new version whose signatures would break clients"),
    "hooks": Flag("", "Python modules for pre- and post-processing, as model=module,model=module"),
    "rollout": Flag(
        "", "try new versions on real traffic first, as shadow=10% or model=a,split=5%;model=b,..."
    ),
    "limits": Flag("", "limits on requests, as name=value,name=value"),
    "roots": Flag("", "more folders that a config reload may load models from, separated by commas"),
    "allowed_hosts": Flag("", "Host headers to accept on loopback with no token, separated by commas"),
    "token_file": Flag("", "require a bearer token from this file; or set SIGSERVE_TOKEN"),
    "admin_token_file": Flag("", "the tokens for the management API; or set SIGSERVE_ADMIN_TOKEN"),
    "tls_cert": Flag("", "a PEM certificate file, for TLS on REST and gRPC"),
    "tls_key": Flag("", "the private key for tls_cert"),
    "tls_client_ca": Flag("", "require client certificates from this CA (mutual TLS)"),
    "log_format": Flag("text", "text, or json, which also logs each request"),
    "enable_ui": Flag(False, "serve the web UI at /ui on the REST port"),
    "verbose": Flag(False, "show TensorFlow's own logs"),
    "version": Flag(False, "print the versions and exit"),
    "num_unload_threads": _without_effect(0, "versions always unload in the background"),
    "num_tflite_pools": _without_effect(0, "each version has one interpreter"),
    "num_tflite_interpreters_per_pool": _without_effect(1, "each version has one interpreter"),
    "mixed_precision": _without_effect("", "models run at the precision that they were saved with"),
    "xla_cpu_compilation_enabled": _without_effect(False, "XLA compiles just the functions that ask for it"),
    "xla_gpu_compilation_enabled": _without_effect(False, "XLA compiles just the functions that ask for it"),
    "enable_profiler": _without_effect(True, "there is no profiler service"),
    "flush_filesystem_caches": _without_effect(True, "no store's files are kept in memory"),
    "remove_unused_fields_from_bundle_metagraph": _without_effect(
        True, "the graph is kept, to explain errors"
    ),
    "thread_pool_factory_config_file": _without_effect("", "there are no plug-in thread pools"),
    "skip_initialize_tpu": _without_effect(False, "TPUs are not used"),
    "use_saved_model": _without_effect(True, "formats are told apart by content"),
    "use_tflite_model": _without_effect(False, "the stock server replaced it by prefer_tflite_model"),
    "num_tflite_interpreters": _without_effect(1, "each version has one interpreter"),
    "model_version_policy": _without_effect("", "the stock server moved it into the model config file"),
    "rest_api_enable_cors_headers": _without_effect(
        False, "the stock server replaced it by rest_api_enable_cors_support"
    ),
}
_TRUTH = {"true": True, "1": True, "false": False, "0": False}
_NUMBERS: dict[type, str] = {
    int: r"[-+]?[0-9]{1,18}",
    float: r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?",
}


class Parsed(NamedTuple):
    """A parsed command line. Call it with a flag's name for the value, or else the default."""

    given: dict[str, Any]
    unknown: list[str]
    replaced: list[tuple[str, Any]]
    """The earlier values of flags that were given again."""

    def __call__(self, name: str) -> Any:
        return self.given.get(name, FLAGS[name].default)


def parse(arguments: Sequence[str]) -> Parsed:
    parsed = Parsed({}, [], [])
    pending = list(reversed(arguments))
    while pending:
        argument = pending.pop()
        name, equals, text = argument.removeprefix("--").partition("=")
        if not argument.startswith("--") or name not in FLAGS:
            parsed.unknown.append(argument)
            continue
        kind = type(FLAGS[name].default)
        if not equals and kind is bool:
            text = pending.pop() if pending and pending[-1].lower() in _TRUTH else "true"
        elif not equals:
            if not pending or pending[-1].startswith("--"):
                raise InputError(f"Flag --{name} needs a value.")
            text = pending.pop()
        if name in parsed.given:
            parsed.replaced.append((name, parsed.given[name]))
        parsed.given[name] = _converted(name, kind, text)
    return parsed


def _converted(name: str, kind: type, text: str) -> Any:
    if kind is str:
        return text
    if kind is bool and text.strip().lower() in _TRUTH:
        return _TRUTH[text.strip().lower()]
    if kind in _NUMBERS and re.fullmatch(_NUMBERS[kind], text.strip()):
        return kind(text)
    raise InputError(f"Couldn't interpret value {text} for flag {name}.")


def usage() -> str:
    lines = ["usage: tensorflow_model_server", "Flags:"]
    for name, flag in FLAGS.items():
        example = f"--{name}={json.dumps(flag.default)}"
        text = flag.help if flag.has_effect else f"no effect: {flag.help}"
        lines.append(f"\t{example:<52}\t{text}")
    return "\n".join(lines)
