"""The engines, as users name them."""

AUTO, TENSORFLOW, LITERT, ONNX_RUNTIME = "auto", "tensorflow", "litert", "onnxruntime"
FROZEN = "tensorflow-frozen"
CHOICES = (AUTO, TENSORFLOW, LITERT, ONNX_RUNTIME)
CONVERTED = (FROZEN, LITERT, ONNX_RUNTIME)
VARIABLE = "SIGSERVE_ENGINE"
