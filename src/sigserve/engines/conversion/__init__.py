"""Convert a frozen signature to ONNX or TF Lite, for the fast engines and for `sigserve convert` alike.

`to_onnx` and `to_tflite` are the two ways in, and `outcome` has what they return and raise. Nothing here
proves a result: the callers compare it with TensorFlow.
"""
