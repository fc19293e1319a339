"""Convert a frozen signature to ONNX or TF Lite, for the fast engines and for `sigserve convert` alike.

`to_onnx` and `to_tflite` are the two ways in, and `outcome` has what they return and raise. Both read the
graph as nested blocks (`structure/`), and build it anew in TensorFlow (`building`). On the way, `rewrites/`
replaces each op that the formats lack or understand otherwise. `onnx_parts/` and `tflite_parts/` write loops
and branches in their format's way, and call its converter.

To support an op, add a function to a table of rewrites, and a case to `tests/engines/test_conversion.py`.
Nothing here proves a result: the callers compare it with TensorFlow.
"""
