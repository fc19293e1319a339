import numpy as np
import pytest
from support.builders import editing, save_adder, save_functions, save_v1, v1_session
from support.common import CORPUS
from support.recipe_models import save_colours
from support.servers import ECHOED, config_text, stock_server


def save_echo(folder):
    """A signature for each type, which returns its input."""
    with v1_session() as (v1, session):
        fed = {name: v1.placeholder(name, None, name) for name in ECHOED}
        signatures = {
            name: v1.saved_model.predict_signature_def({"x": x}, {"y": v1.identity(x)})
            for name, x in fed.items()
        }
        signatures["itself"] = v1.saved_model.predict_signature_def(
            {"x": fed["int32"]}, {"a": fed["int32"], "b": fed["int32"]}
        )
        return save_v1(v1, session, folder, signatures=signatures)


def save_mixed(folder, tf):
    """Several inputs and outputs of several types; `scale` has a default."""

    def mixed(count, flag, text, scale):
        return {"total": count * scale, "negated": ~flag, "text_bytes": text + b"\xff", "text": text}

    types = {"count": tf.int64, "flag": tf.bool, "text": tf.string, "scale": tf.int64}
    save_functions(
        folder,
        serving_default=(mixed, *(tf.TensorSpec([None], dtype, name) for name, dtype in types.items())),
    )
    with editing(folder) as graph:
        graph.signature_def["serving_default"].defaults["scale"].CopyFrom(
            tf.make_tensor_proto(np.array([10]))
        )


@pytest.fixture(scope="session")
def looping(tmp_path_factory, tf):
    """A base path whose model counts up to its input, for as long as that takes."""

    def count_to(n):
        return {
            "y": tf.while_loop(lambda i: i < tf.reduce_max(n), lambda i: [i + 1], [tf.constant(0, tf.int64)])[
                0
            ]
            + 0 * n
        }

    return save_functions(
        tmp_path_factory.mktemp("looping") / "1",
        serving_default=(count_to, tf.TensorSpec([None], tf.int64, "n")),
    ).parent


@pytest.fixture(scope="session")
def server(tmp_path_factory, looping, tf):
    """One server for the tests that change nothing in it."""
    root = tmp_path_factory.mktemp("models")
    save_echo(root / "echo/1")
    save_mixed(root / "mixed/1", tf)
    for number in (0, 7):
        save_adder(root / f"adder/{number}", number)
    save_colours(root / "colours/1")
    save_colours(root / "colours/2", ["rouge", "vert", "bleu"])
    (root / "lite/1").mkdir(parents=True)
    (root / "lite/1/model.tflite").write_bytes(
        tf.lite.TFLiteConverter.from_saved_model(str(root / "adder/7")).convert()
    )
    in_corpus = [
        "estimator_classifier",
        "bundle_classification",
        "bundle_regression",
        "signature_other_name",
        "jpeg_bytes",
        "sparse_input",
        "tf2_ragged_signature",
        "frozen_pb",
    ]
    models = {name: CORPUS / name / "model" for name in in_corpus} | {
        name: root / name for name in ("echo", "mixed", "lite")
    }
    labelled = 'model_version_policy { all {} } version_labels { key: "old" value: 0 }'
    (root / "models.config").write_text(
        config_text(
            **models,
            colours=(root / "colours", "model_version_policy { all {} }"),
            looping=looping,
            edward=CORPUS / "edward_linear_regression/model",
            adder=(root / "adder", labelled),
        )
    )
    (root / "monitoring.config").write_text("prometheus_config { enable: true }")
    flags = [
        "--allow_version_labels_for_unavailable_models",
        "--enable_grpc_healthcheck_service",
        "--rest_api_enable_cors_support",
        "--rest_api_timeout_in_ms=3000",
    ]
    with stock_server(
        f"--model_config_file={root}/models.config",
        f"--monitoring_config_file={root}/monitoring.config",
        f"--grpc_socket_path={root}/s",
        *flags,
    ) as client:
        client.socket_path = root / "s"
        yield client
