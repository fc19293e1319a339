"""Models of text and of tf.Examples, served, against TensorFlow's bare Session callable."""

import base64
import functools
import json

import numpy as np

from benchmarks import load, servers
from benchmarks.measuring import Result, model
from benchmarks.serving import Case, latencies, medians, rate

TARGET, CLIENTS, SECONDS = 2, (1, 64), 0.35
_REQUESTS = 64


def reviews():
    """Of 20 to 300 words, of which the common ones come most often, and a few are unknown."""
    from benchmarks.models import words

    random, known = np.random.default_rng(0), words(20_000)
    for _ in range(_REQUESTS):
        ranks = random.zipf(1.3, random.integers(20, 300))
        yield " ".join(known[rank] if rank < len(known) else "Unheard-of," for rank in ranks)


def people():
    """With numbers as large as the census has them. Each fifth lacks an occupation."""
    from benchmarks import models

    random, sizes = (
        np.random.default_rng(0),
        models.CENSUS_VOCABULARIES | dict.fromkeys(models.CENSUS_HASHED, 40),
    )
    for index in range(_REQUESTS):
        numbers = random.integers([17, 1, 0, 0, 1], [90, 16, 20_000, 2000, 99]).astype(float)
        numbers[2:4] *= random.random(2) < 0.1
        person = dict(zip(models.CENSUS_NUMBERS, numbers.tolist(), strict=True))
        person |= {name: str(random.choice(models.words(size))) for name, size in sizes.items()}
        yield {name: value for name, value in person.items() if index % 5 or name != "occupation"}


def record(person):
    import tensorflow as tf

    example = tf.train.Example()
    for name, value in person.items():
        if isinstance(value, str):
            example.features.feature[name].bytes_list.value.append(value.encode())
        else:
            example.features.feature[name].float_list.value.append(value)
    return example.SerializeToString()


class StringCase(Case):
    """One signature of a model whose input is a string, with one string in each request."""

    def __init__(self, folder, name, key, verb, strings, bodies):
        import tensorflow as tf
        from tensorflow.core.protobuf.config_pb2 import CallableOptions

        self.name, self.path, self.verb = name, model(folder, name), verb
        self.inputs = [np.array([each], object) for each in strings]
        self.bodies = [json.dumps({"signature_name": key} | body).encode() for body in bodies]
        tf.get_logger().setLevel("ERROR")
        with tf.Graph().as_default():
            session = tf.compat.v1.Session()
            signature = tf.compat.v1.saved_model.load(session, ["serve"], f"{self.path}/1").signature_def[key]
        self.outputs = sorted(signature.outputs)
        fed, fetched = signature.inputs.values(), (signature.outputs[output] for output in self.outputs)
        options = CallableOptions(feed=[each.name for each in fed], fetch=[each.name for each in fetched])
        self.bare = session._make_callable_from_options(options)
        self.expected = [self.bare(each) for each in self.inputs]

    def json_requests(self, is_v2=False):
        return [load.post(f"/v1/models/{self.name}:{self.verb}", body) for body in self.bodies]

    def over_rest(self, server, connections, is_v2=False):
        requests = self.json_requests()
        return lambda: self.checked(load.rest(server.rest_port, requests, connections, SECONDS))

    def in_process(self):
        return load.one_by_one(lambda value: len(self.bare(value)), self.inputs, SECONDS)

    def checked(self, found):
        for index, answer in found.answers:
            (row,) = json.loads(answer)["predictions" if self.verb == "predict" else "results"]
            if self.verb == "classify":
                values = list(zip(*row, strict=True))
            else:
                values = [row[output] for output in self.outputs] if isinstance(row, dict) else [row]
            for value, expected in zip(values, self.expected[index], strict=True):
                if expected.dtype.hasobject:
                    assert [text.encode() for text in value] == expected.ravel().tolist(), self.name
                else:
                    np.testing.assert_allclose(
                        np.ravel(value), expected.ravel(), 1e-4, 1e-5, err_msg=self.name
                    )
        return found


def cases(folder):
    """For each model, its cases."""
    texts, persons = list(reviews()), list(people())
    records = list(map(record, persons))
    as_text = [{"instances": [text]} for text in texts]
    as_records = [{"instances": [{"b64": base64.b64encode(each).decode()}]} for each in records]
    as_features = [{"examples": [person]} for person in persons]
    census = functools.partial(StringCase, folder, "census")
    yield [StringCase(folder, "reviews", "serving_default", "predict", map(str.encode, texts), as_text)]
    yield [
        census("predict", "predict", records, as_records),
        census("classification", "classify", records, as_features),
        census("regression", "regress", records, as_features),
    ]


def split(folder):
    for of_one_model in cases(folder):
        with servers.sigserve([of_one_model[0].optimized()]) as server:
            for each in of_one_model:
                # The first queue starts the trial of joining.
                load.rest(server.rest_port, each.json_requests(), max(CLIENTS), 2)
                served = {clients: each.over_rest(server, clients) for clients in CLIENTS}
                found = medians({**served, "bare": each.in_process})
                for clients in CLIENTS:
                    yield _row(each, clients, found[clients], found["bare"], server)


def _row(each, clients, served, bare, server):
    return Result(
        f"{each.verb.capitalize()} by REST, `{each.name}`, {clients} client{'s' * (clients > 1)}",
        rate(served),
        f"{rate(bare)}, TensorFlow in-process, one caller",
        served.rate / bare.rate,
        TARGET,
        details=f"{latencies('sigserve', served, server)}; {latencies('TensorFlow', bare)}",
    )
