"""The parts of `to_onnx`.

tf2onnx translates each block that has no control flow (`translating`). Loops, branches and the ops that it
gets wrong are written here as ONNX nodes (`native`, `target`, `rewrites`), and a recurrent loop as one op
(`fusing`). `kernels` then fits the types to what ONNX Runtime computes with.
"""
