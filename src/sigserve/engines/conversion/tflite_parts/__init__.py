"""The parts of `to_tflite`: loops and lookups of built-in ops, and the call of TensorFlow's converter."""
