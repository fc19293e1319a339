import re
import socket
import subprocess

import grpc
import numpy as np
import pytest
from support.builders import save_adder
from support.certificates import certificate
from support.common import BIN, CORPUS, SHARED
from support.servers import config_text, free_ports, predict_request, refused, stock_server

from sigserve.cli.stock_server.flags import FLAGS

BASE = f"--model_base_path={CORPUS}/tf2_keras/model"
OWN_FLAGS = {"admin_token_file", "enable_ui", "engine", "hooks", "host", "limits", "log_format", "max_memory"}
OWN_FLAGS |= {"refuse_breaking_changes", "roots", "tls_cert", "tls_client_ca", "tls_key", "token_file"}
OWN_FLAGS |= {"allowed_hosts", "device", "rollout", "verbose", "version", "workers"}


def start(*flags, cwd=None):
    command = [BIN / "tensorflow_model_server", f"--port={free_ports(1)[0]}", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=cwd)


@pytest.mark.skipif(not SHARED.exists(), reason="the specification is not here")
def test_every_stock_flag_is_known():
    section = (
        (SHARED / "compat/server.md").read_text().partition("| Flag | Default")[2].partition("| Start-up")[0]
    )
    cells = [line.split("|")[1] if line.startswith("|") else line for line in section.splitlines()]
    stock = {name for cell in cells for name in re.findall(r"`(\w+)`", cell)}
    assert stock == FLAGS.keys() - OWN_FLAGS


@pytest.mark.parametrize(
    ("flags", "file", "message"),
    [
        (
            [],
            "",
            "INVALID_ARGUMENT: Both server_options.model_base_path and server_options.model_config_file "
            "are empty!",
        ),
        (
            [BASE, "--port=0"],
            "",
            "At least one of server_options.grpc_port or server_options.grpc_socket_path must be set.",
        ),
        ([BASE, "--use_alts_credentials"], "", "not supported"),
        ([BASE, "--platform_config_file=f"], "", "not supported"),
        ([BASE, "--ssl_confg_file=f"], "", "looks meant to secure it"),
        ([BASE, "--ssl_config_file=f"], 'server_key: "key.pem"', "must hold the PEM text itself"),
        (
            [BASE, "--batching_parameters_file=f"],
            "",
            "is set without setting server_options.enable_batching to true.",
        ),
        ([BASE, "--hooks=a.py,b.py"], "", "is given two modules of hooks"),
        ([BASE, "--port=9", "--rest_api_port=9"], "", "cannot share port"),
        (["--model_config_file=absent"], "", "NOT_FOUND: absent; No such file"),
        (
            ["--model_config_file=f"],
            config_text(a="/m") + config_text(b="/m"),
            "Error parsing text-format tensorflow.serving.ModelServerConfig: f:4",
        ),
        (
            ["--model_config_file=f"],
            config_text(a="/m").replace("tensorflow", "torch"),
            "Model a requests unsupported platform torch",
        ),
        (
            ["--model_config_file=f"],
            config_text(a=("/m", 'version_labels { key: "k" value: 1 }')),
            "FAILED_PRECONDITION: Request to assign label",
        ),
        (
            [BASE, "--saved_model_tags=gpu", "--max_num_load_retries=0"],
            "",
            "UNKNOWN: 1 servable(s) did not become available: {{{name: default version: 1} due to error: "
            "NOT_FOUND: Could not find meta graph def matching supplied tags: { gpu }",
        ),
        (
            [BASE, "--enable_batching", "--batching_parameters_file=f", "--max_num_load_retries=0"],
            "allowed_batch_sizes: 8",
            "last entry was 8; expected 1000",
        ),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_failed_start(flags, file, message, tmp_path):
    (tmp_path / "f").write_text(file)
    done = start(*flags, cwd=tmp_path)
    assert (
        done.returncode == 255 and "Failed to start server. Error: " in done.stdout and message in done.stdout
    )
    assert "Traceback" not in done.stderr and ("Error parsing" not in message or message in done.stderr)


def test_flags_that_do_nothing_are_named_in_the_log(tmp_path):
    (tmp_path / "models").write_text(config_text(m=tmp_path / "absent"))
    (tmp_path / "token").write_text("secret")
    (tmp_path / "session").write_text("intra_op_parallelism_threads: 1")
    idle = {
        "--model_name=a": "--model_name has no effect with --model_config_file",
        "--num_load_threads=2 --num_load_threads=3": 'The last value, "3", counts, and "2" has no effect',
        "--enable_ui": "--enable_ui has no effect without --rest_api_port",
        "--enable_model_warmup=false --num_request_iterations_for_warmup=3": "_for_warmup has no effect",
        "--max_num_load_retries=0 --load_retry_interval_micros=5": "_micros has no effect",
        "--tensorflow_session_parallelism=2 --tensorflow_inter_op_parallelism=1": "no effect with --tensor",
        "--tensorflow_session_config_file=session": "The thread counts in session have no effect",
        "--grpc_channel_arguments=a=1,a=2": "has a more than once",
        "--token_file=token --roots=.": "The roots have no effect",
        "--allowed_hosts=a.example": "The allowed hosts have no effect",
        "--hooks=n=absent.py": '--hooks has no effect on "n"',  # and its import ends the start
    }
    log = start("--model_config_file=models", *" ".join(idle).split(), cwd=tmp_path).stderr
    assert [text for text in idle.values() if text not in log] == []
    assert "no effect" not in start(BASE, "--hooks=default=absent.py", cwd=tmp_path).stderr


def test_a_taken_port_fails_the_start():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        assert "Failed to BuildAndStart gRPC server" in start(BASE, f"--port={port}").stdout
        assert "REST cannot listen" in start(BASE, f"--rest_api_port={port}").stdout


def test_version_and_usage():
    assert re.fullmatch(r"TensorFlow ModelServer: \S+\nTensorFlow Library: \S+\n", start("--version").stdout)
    done = start("--port=many")
    assert done.returncode == 255 and done.stdout.startswith("usage: ")


def test_flags_that_change_calls(tf):
    flags = [
        "--enable_serialization_as_tensor_content",
        "--enable_signature_method_name_check",
        "--saved_model_tags=serve",
        "--tensorflow_session_parallelism=2",
    ]
    limits = "--grpc_channel_arguments=grpc.max_receive_message_length=5000,made.up=x"
    with stock_server(
        f"--model_base_path={CORPUS}/tf2_ragged_strings/model",
        limits,
        "--mixed_precision=bfloat16",
        "--colour=red",
        *flags,
    ) as server:
        assert (
            "unknown argument: --colour=red" in server.log()
            and "--mixed_precision has no effect" in server.log()
        )
        tokens = server.prediction.Predict(predict_request("default", {"text": ["a bc"]})).outputs["tokens"]
        assert (tokens.tensor_content, tokens.string_val) == (b"\1\2abc", [])
        assert server.post("default:predict", {"inputs": ["a bc"]})["outputs"]["tokens"] == ["a", "bc"]
        assert (
            "Expected regression signature method_name to be"
            in server.post("default:regress", {"examples": [{}]}, 400)["error"]
        )
        assert server.http("GET", "/v1/models/default").getheader("Access-Control-Allow-Origin") is None
        with refused("RESOURCE_EXHAUSTED", ""):
            server.predict("default", {"text": ["a" * 9000]})


@pytest.mark.parametrize("verifies", [True, False])
def test_tls(verifies, tmp_path):
    from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

    authority = certificate("authority")
    own, client, stranger = (
        certificate("localhost", authority),
        certificate("client", authority),
        certificate("stranger"),
    )
    fields = {"server_key": own[0], "server_cert": own[1], "custom_ca": authority[1]}
    (tmp_path / "ssl").write_text(
        "".join(f"{name}: {pem.decode()!r}\n" for name, pem in fields.items()) + f"client_verify: {verifies}"
    )
    save_adder(tmp_path / "m/1", 1)
    with stock_server(
        f"--model_base_path={tmp_path}/m",
        f"--ssl_config_file={tmp_path}/ssl",
        f"--grpc_socket_path={tmp_path}/s",
    ) as server:

        def is_answered(target, identity):
            credentials = grpc.ssl_channel_credentials(authority[1], *identity[:2])
            with grpc.secure_channel(
                target, credentials, [("grpc.ssl_target_name_override", "localhost")]
            ) as channel:
                return (
                    PredictionServiceStub(channel)
                    .Predict.future(predict_request("default", {"x": [1.0]}), 30)
                    .exception()
                    is None
                )

        for target in (f"127.0.0.1:{server.grpc_port}", f"unix:{tmp_path}/s"):
            assert [is_answered(target, identity) for identity in (client, stranger, ())] == [
                True,
                not verifies,
                not verifies,
            ]
        with refused("UNAVAILABLE", ""):
            server.predict("default", {"x": np.ones(1, "float32")})
