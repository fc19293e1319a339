import json

import pytest
from builders import save_adder, save_functions
from support import cli, model_path

import sigserve


def test_two_saves_of_one_model_agree():
    found = sigserve.compare(model_path("relations_frozen_renamed"), model_path("relations_no_tags"))
    assert found.same and [(o.output, o.requests) for o in found.outputs] == [("object", 3), ("subject", 3)]


def test_a_difference_is_measured(tmp_path):
    first, second = save_adder(tmp_path / "1", 1), save_adder(tmp_path / "2", 1.25)
    report = json.loads(
        cli("compare", first, second, "--json", "--request", '{"instances": [1, 2]}', status=1).stdout
    )
    assert (report["same"], report["outputs"][0]["largest_difference"]) == (False, 0.25)
    assert "2 of 2 values differ" in report["outputs"][0]["detail"]
    assert sigserve.compare(first, second, atol=0.3).same


def test_signature_changes_are_told_from_harmless_ones(tmp_path, tf):
    def save(name, shape, key="x", **more):
        return save_functions(
            tmp_path / name, serving_default=(lambda x: {"y": x * 2}, tf.TensorSpec(shape, name=key)), **more
        )

    old = save("old", [None, 3])
    widened = sigserve.compare(old, save("wide", [None, None], extra=(lambda x: x, tf.TensorSpec([]))))
    assert widened.same and len(widened.other_changes) == 3
    renamed = sigserve.compare(old, save("renamed", [None, 3], "features"))
    assert not renamed.same and renamed.outputs[0].same
    assert 'The input "x" of "serving_default" was removed.' in renamed.breaking_changes


@pytest.mark.parametrize(("spread", "same"), [(1.0, True), (2.0, False)])
def test_random_outputs_are_compared_in_distribution(spread, same, tmp_path, tf):
    def save(name, scale):
        return save_functions(
            tmp_path / name,
            serving_default=(lambda x: x + tf.random.normal(tf.shape(x)) * scale, tf.TensorSpec([None])),
        )

    assert sigserve.compare(save("a", 1.0), save("b", spread)).same == same


@pytest.mark.parametrize("name", ["estimator_classifier", "tf2_ragged_signature", "sparse_input"])
def test_a_model_against_a_running_server(name, tmp_path):
    fixed = sigserve.fix(model_path(name), tmp_path, warmup=True).output
    with sigserve.serve(model_path(name), name="m", rest_port=0, grpc_port=0) as server:
        for url in (f"{server.rest_url}/v1/models/m", f"grpc://{server.grpc_address}/m"):
            assert sigserve.compare(model_path(name), url).same
            assert sigserve.compare(
                url, fixed, requests=[fixed / "assets.extra/tf_serving_warmup_requests"]
            ).same
        with pytest.raises(sigserve.ModelError, match="Servable not found"):
            sigserve.compare(fixed, f"{server.rest_url}/v1/models/other")
    with pytest.raises(sigserve.ModelError, match="cannot be reached"):
        sigserve.compare(fixed, f"{server.rest_url}/v1/models/m")
