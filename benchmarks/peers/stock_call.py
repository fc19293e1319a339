"""The call that each peer wraps: the loaded signature, as TensorFlow's guide has it."""

import functools


@functools.cache
def loaded(base_path):
    import tensorflow as tf

    model = tf.saved_model.load(f"{base_path}/1")
    signature = model.signatures["serving_default"]
    dtype = signature.structured_input_signature[1]["x"].dtype.as_numpy_dtype
    return model, signature, dtype


def predict(base_path, rows):
    import numpy as np

    _, signature, dtype = loaded(base_path)
    return signature(x=np.asarray(rows, dtype))["y"].numpy()
