import gc
import os

import pytest
from hypothesis import HealthCheck, is_hypothesis_test, settings
from hypothesis.internal import constants_ast
from hypothesis.internal.conjecture import providers

pytest_plugins = ["support.forked_commands", "support.shared_server"]

# Without oneDNN, TensorFlow has only the kernels that every CPU has.
os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0", CUDA_VISIBLE_DEVICES="")
# Trying other engines costs each server a second TensorFlow, so the tests that want them ask.
os.environ["SIGSERVE_ENGINE"] = "tensorflow"
# Each new process would start threads that spin, and each full collection goes through all of TensorFlow.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
gc.set_threshold(50_000)
# How many times its usual examples each property test draws, and from a new seed. 0 is the seeded run of CI.
SWEEP = int(os.environ.get("SIGSERVE_TEST_SWEEP", "0"))
settings.register_profile(
    "quick",
    derandomize=not SWEEP,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
# Hypothesis also draws the constants of whichever modules of ours are imported. A test's examples would
# then depend on the tests that its worker ran before it, whatever the seed.
providers._get_local_constants = constants_ast.Constants


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["SIGSERVE_CACHE_DIR"] = str(tmp_path_factory.getbasetemp().parent / "sigserve-cache")
    os.environ["SIGSERVE_STATE_DIR"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def tf():
    import tensorflow

    return tensorflow


def pytest_collection_finish(session):
    """A profile cannot widen a sweep, since a test's own `max_examples` overrides it."""
    if not SWEEP:
        return
    for test in {item.function for item in session.items if is_hypothesis_test(item.function)}:
        usual = test._hypothesis_internal_use_settings
        test._hypothesis_internal_use_settings = settings(usual, max_examples=SWEEP * usual.max_examples)


def pytest_collection_modifyitems(items):
    """The files that take longest go first, so that none is left to run alone at the end."""
    first = [
        "test_stress",
        "test_docs",
        "test_ray",
        "test_corpus",
        "test_random_graphs",
        "test_workers",
        "test_lifecycle",
        "test_fleet",
    ]
    order = {name: place for place, name in enumerate(first)}
    items.sort(key=lambda item: order.get(item.path.stem, len(first) + (item.path.parent.name == "codecs")))
