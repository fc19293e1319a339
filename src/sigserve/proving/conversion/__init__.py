"""Hold an ONNX or TF Lite file to TensorFlow's answers.

`stock_runtimes` runs the file, `cases` makes up the requests, and `judge` compares one answer. `file_proof`
goes through the valid requests and `bad_input` through the invalid ones. TensorFlow gets odd ones `apart`.
After a disagreement, `parting` finds the op at which it starts.
`quantization` measures a file that is not meant to agree.
"""
