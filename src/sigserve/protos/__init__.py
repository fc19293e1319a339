"""The installed packages' protobuf messages, loaded without importing TensorFlow."""
