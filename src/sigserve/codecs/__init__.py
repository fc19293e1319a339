"""Arrays to and from what clients send: TensorProto, tf.Example, Python values, `json`, `csv` and `files`.

Nothing here loads or runs a model. May import `model`, `protos`, `system`, `errors` and `text`.
"""
