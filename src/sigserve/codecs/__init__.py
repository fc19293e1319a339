"""JSON, TensorProto, tf.Example, files and expressions, to and from arrays."""
