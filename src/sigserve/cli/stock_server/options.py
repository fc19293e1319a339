"""From the stock flags, and the files that they name, to a server's settings."""

from __future__ import annotations

import logging
import re
import ssl
from typing import Any

from sigserve.api.show import show
from sigserve.cli import server_log
from sigserve.cli.stock_server import idle_flags
from sigserve.cli.stock_server.flags import Parsed
from sigserve.doctor.overrides import Overrides
from sigserve.errors import InputError
from sigserve.formats.server_config import read_settings
from sigserve.model.model import SERVE_TAG
from sigserve.protos.serving import ConfigProto, MonitoringConfig, SSLConfig
from sigserve.server.options import ServerOptions
from sigserve.serving.limits import STOCK_BODY_BYTES, Limits
from sigserve.serving.scheduling import batch_settings
from sigserve.serving.settings import BatchSettings, Settings
from sigserve.system import installation
from sigserve.transports.access import Access
from sigserve.transports.hosts import is_loopback
from sigserve.transports.listening import Listening, PageSettings

log = logging.getLogger("sigserve")
_METRICS_PATH = "/monitoring/prometheus/metrics"
_MOST_THREADS = 4096
_LISTS = ("hooks", "limits", "roots", "allowed_hosts")
# A slip in one of these would leave a port unprotected, so it is not passed over as other unknown flags are.
_SECURITY_WORDS = re.compile(r"(?<![a-z])(ssl|tls|alts|tokens?|roots?)(?![a-z])", re.IGNORECASE)


def validate(flag: Parsed) -> None:
    """Refuse flags that cannot work. The first five texts are the stock server's."""
    if not flag("port") and not flag("grpc_socket_path"):
        raise InputError(
            "At least one of server_options.grpc_port or server_options.grpc_socket_path must be set."
        )
    if flag("use_alts_credentials") and flag("ssl_config_file"):
        raise InputError("Either use_alts_credentials must be false or ssl_config_file must be empty.")
    if not flag("model_base_path") and not flag("model_config_file"):
        raise InputError(
            "Both server_options.model_base_path and server_options.model_config_file are empty!"
        )
    if flag("batching_parameters_file") and not flag("enable_batching"):
        raise InputError(
            "server_options.batching_parameters_file is set without setting "
            "server_options.enable_batching to true."
        )
    if all(flag(f"tensorflow_{kind}_parallelism") > 0 for kind in ("session", "intra_op", "inter_op")):
        raise InputError(
            "Either configure server_options.tensorflow_session_parallelism or "
            "(server_options.tensorflow_intra_op_parallelism, "
            "server_options.tensorflow_inter_op_parallelism) separately. You cannot configure all."
        )
    if flag("use_alts_credentials"):
        raise InputError(
            "--use_alts_credentials is not supported, and ignoring it would leave the port open. "
            "Use --ssl_config_file."
        )
    if flag("platform_config_file"):
        raise InputError(
            "--platform_config_file is not supported, and ignoring it could change results. "
            "Use the batching, thread, tag and warm-up flags."
        )
    if flag("log_format") not in server_log.FORMATS:
        raise InputError("--log_format takes text or json.")
    if not all(0 <= flag(name) <= 65535 for name in ("port", "rest_api_port")):
        raise InputError("A port must be a number from 0 to 65535.")
    for argument in flag.unknown:
        if argument.startswith("-") and _SECURITY_WORDS.search(argument.partition("=")[0]):
            raise InputError(
                f"{argument} is no flag of this server, and looks meant to secure it. Use "
                "--ssl_config_file=FILE, --tls_cert, --token_file or --roots."
            )
    for notice in idle_flags.notices(flag):
        log.warning("%s", notice)


def own_options(flag: Parsed) -> ServerOptions:
    """The flags that the stock server lacks."""
    lists = {name: list(filter(None, flag(name).split(","))) for name in _LISTS}
    files = ("token_file", "admin_token_file", "tls_cert", "tls_key", "tls_client_ca")
    texts = ("engine", "device", "max_memory", *files)
    others = ("workers", "refuse_breaking_changes", "log_format")
    given: dict[str, Any] = {**lists, **{name: flag(name) or None for name in texts}}
    given["rollouts"] = list(filter(None, flag("rollout").split(";")))
    return ServerOptions(**given, **{name: flag(name) for name in others})


def settings(flag: Parsed) -> Settings:
    tags = tuple(filter(None, flag("saved_model_tags").split(","))) or (SERVE_TAG,)
    batching_file = flag("batching_parameters_file")
    batching = batch_settings.read(batching_file) if batching_file else BatchSettings()
    return Settings(
        overrides=Overrides(tags=tags),
        is_drop_in=True,
        limits=Limits(body_bytes=STOCK_BODY_BYTES),
        scan_period=flag("file_system_poll_wait_seconds"),
        load_retries=flag("max_num_load_retries"),
        retry_pause=max(flag("load_retry_interval_micros"), 0) / 1e6,
        load_threads=max(flag("num_load_threads"), 1),
        run_threads=max(flag("rest_api_num_threads"), flag("grpc_max_threads"), 0) or Settings.run_threads,
        allows_early_labels=flag("allow_version_labels_for_unavailable_models"),
        warmup_rounds=max(flag("num_request_iterations_for_warmup"), 1) if flag("enable_model_warmup") else 0,
        prefers_tflite=flag("prefer_tflite_model"),
        session_config=_session_config(flag),
        batching=batching if flag("enable_batching") else None,
        batching_per_model=flag("enable_per_model_batching_parameters"),
        checks_method_name=flag("enable_signature_method_name_check"),
        uses_tensor_content=flag("enable_serialization_as_tensor_content"),
    )


def _session_config(flag: Parsed) -> ConfigProto:
    file = flag("tensorflow_session_config_file")
    if file and not installation.has_tensorflow():
        log.warning("%s has no effect, since sigserve-runtime has no TensorFlow sessions.", file)
        file = ""
    config = read_settings(file, ConfigProto) if file else ConfigProto()
    if config.intra_op_parallelism_threads or config.inter_op_parallelism_threads:
        log.warning("The thread counts in %s have no effect: the parallelism flags set them.", file)
    if config.gpu_options.per_process_gpu_memory_fraction:
        log.warning("The share of GPU memory in %s has no effect: its flag sets it.", file)
    intra, inter = flag("tensorflow_intra_op_parallelism"), flag("tensorflow_inter_op_parallelism")
    if max(intra, inter) <= 0:
        intra = inter = flag("tensorflow_session_parallelism")
    config.intra_op_parallelism_threads = min(max(intra, 0), _MOST_THREADS)
    config.inter_op_parallelism_threads = min(max(inter, 0), _MOST_THREADS)
    config.gpu_options.per_process_gpu_memory_fraction = flag("per_process_gpu_memory_fraction")
    return config


def listening(flag: Parsed) -> Listening:
    return Listening(
        host=flag("host") or None,
        access=Access(is_local=is_loopback(flag("host")), is_managed=False, reloads_as_stock=True),
        rest_port=flag("rest_api_port") or None,
        grpc_port=flag("port") or None,
        grpc_socket=flag("grpc_socket_path") or None,
        rest_timeout=flag("rest_api_timeout_in_ms") / 1000 if flag("rest_api_timeout_in_ms") > 0 else None,
        allows_cors=flag("rest_api_enable_cors_support"),
        metrics_path=_metrics_path(flag),
        tls=_tls(flag),
        grpc_options=_channel_arguments(flag("grpc_channel_arguments")),
        has_health_service=flag("enable_grpc_healthcheck_service"),
        page=PageSettings(show) if flag("enable_ui") else None,
    )


def _metrics_path(flag: Parsed) -> str | None:
    if not flag("monitoring_config_file") or not flag("rest_api_port"):
        return None
    config = read_settings(flag("monitoring_config_file"), MonitoringConfig).prometheus_config
    return (config.path or _METRICS_PATH) if config.enable else None


def _tls(flag: Parsed) -> SSLConfig | None:
    file = flag("ssl_config_file")
    if not file:
        return None
    config: SSLConfig = read_settings(file, SSLConfig)
    names = ["server_key", "server_cert"]
    if config.client_verify:
        names.append("custom_ca")
    for name in names:
        if "-----BEGIN" not in getattr(config, name):
            raise InputError(
                f"{file}: {name} must hold the PEM text itself, with \\n between its lines, "
                "and not a file name."
            )
    if config.client_verify:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_verify_locations(cadata=config.custom_ca)
        except (ssl.SSLError, TypeError) as error:
            raise InputError(f"{file}: custom_ca is no valid certificate: {error}") from error
    if flag("rest_api_port") and not flag("tls_cert"):
        log.warning("--ssl_config_file covers gRPC only. REST stays plain HTTP unless --tls_cert is given.")
    return config


def _channel_arguments(text: str) -> dict[str, int | str]:
    arguments: dict[str, int | str] = {}
    for key, value in map(_channel_argument, filter(None, text.split(","))):
        if key == "grpc.so_reuseport":
            log.warning("%s in --grpc_channel_arguments has no effect: the workers share the port.", key)
        elif arguments.get(key, value) != value:
            log.warning("--grpc_channel_arguments has %s more than once. The last value counts.", key)
        arguments[key] = value
    return arguments


def _channel_argument(item: str) -> tuple[str, int | str]:
    key, equals, value = (part.strip() for part in item.partition("="))
    if not equals:
        raise InputError(f'--grpc_channel_arguments has "{item}", which is not of the form key=value.')
    if re.fullmatch(r"[-+]?[0-9]{1,30}", value):
        return key, max(min(int(value), 2**31 - 1), -(2**31))  # gRPC takes a C int
    return key, value
