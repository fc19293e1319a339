"""The time of each layer of a model, by TensorFlow's or ONNX Runtime's own profiler."""
